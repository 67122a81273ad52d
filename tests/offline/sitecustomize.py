"""With this folder on PYTHONPATH, every Python process refuses and records connections beyond loopback."""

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


sys.addaudithook(refuse)
