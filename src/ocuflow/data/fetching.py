"""Files that are not on this machine: an S3 prefix, or a download with a known checksum."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.core.storage import fingerprint
from ocuflow.data.s3 import BUSY_STATUSES, mirror_prefix, upload
from ocuflow.data.sources.medmnist import CHECKSUMS, RECORD


def fetch(location: str, scratch: Path, endpoint_url: str | None = None, md5: str | None = None) -> Path:
    """Return the local file or folder for `location`. Anything remote is kept under `scratch` for the next time."""
    if location in CHECKSUMS and not Path(location).exists():
        location = f"{RECORD}/{location}.npz"
    folder = scratch / fingerprint(location, endpoint_url)
    if location.startswith("s3://"):
        return mirror_prefix(location, folder, endpoint_url)
    if location.startswith(("http://", "https://")):
        name = PurePosixPath(urlsplit(location).path)
        return download(location, folder / name.name, md5 or CHECKSUMS.get(name.stem))
    if not Path(location).exists():
        raise OcuflowError(f"{location}: no such file or folder")
    return Path(location)


def download(url: str, path: Path, md5: str | None) -> Path:
    """Return `path`, once it holds the file with this checksum. One that it holds already is not fetched again."""
    import pooch  # local files need neither of these
    import requests

    if not md5:
        raise OcuflowError(f"{url}: give the file's checksum with --md5")
    try:
        pooch.retrieve(url, known_hash=f"md5:{md5}", fname=path.name, path=path.parent)
    except requests.RequestException as error:
        response = error.response
        is_refused = response is not None and response.status_code < 500 and response.status_code not in BUSY_STATUSES
        error_type = OcuflowError if is_refused else TransientError
        raise error_type(f"{url}: {error}; download it some other way and give its path") from None
    except ValueError as error:  # the checksum differs
        raise OcuflowError(f"{url}: {error}") from None
    return path


@contextmanager
def delivered(location: str | Path, endpoint_url: str | None = None) -> Iterator[Path]:
    """Yield a path to write to. What is written reaches `location`: a file, a link's target, a stream or S3."""
    location = str(location)
    if not location.startswith("s3://") and not is_stream(location):
        yield Path(os.path.realpath(location))
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "output"
        yield path
        if is_stream(location):
            with open(location, "ab") as stream:
                stream.write(path.read_bytes())
        else:
            upload(path, location, endpoint_url)


def is_stream(location: str) -> bool:
    """Return whether `location` is a pipe, a terminal or the like, which is written to and never replaced."""
    path = Path(location)
    is_descriptor = location in ("/dev/stdout", "/dev/stderr") or location.startswith(("/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or path.is_fifo() or path.is_char_device()
