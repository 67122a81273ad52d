"""With this folder on PYTHONPATH, every Python process refuses and records connections beyond loopback.

A file named `.NAME.full` also makes the next atomic write of NAME in its folder meet a full disk.
"""

import errno
import os
import sys

LOCAL = (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0")


def refuse(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in LOCAL:
        with open(os.environ["OFFLINE_LOG"], "a") as log:
            log.write(f"{event} {host} {sys.argv}\n")
        raise ConnectionRefusedError(f"{host} is beyond loopback")


def fill_disk(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".partial"):
        marker = str(arguments[0]).rsplit(".", 2)[0] + ".full"
        if os.path.exists(marker):
            os.unlink(marker)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


sys.addaudithook(refuse)
sys.addaudithook(fill_disk)
