"""Files that are not on this machine: an S3 prefix, or a download with a known checksum."""

import hashlib
import os
import shutil
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import urlsplit

from ocuflow.core.console import private, progress
from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import atomic, fingerprint, read_json, write_json
from ocuflow.data.sources.medmnist import CHECKSUMS, RECORD
from ocuflow.inference.files import is_litter, list_files


def fetch(location: str, scratch: Path, endpoint_url: str | None = None, md5: str | None = None) -> Path:
    """The local file or folder for `location`. Anything remote is kept under `scratch` for the next time."""
    if location in CHECKSUMS and not Path(location).exists():
        location = f"{RECORD}/{location}.npz"
    folder = scratch / fingerprint(location, endpoint_url)
    if location.startswith("s3://"):
        return mirror_bucket(location, folder, endpoint_url)
    if location.startswith(("http://", "https://")):
        name = PurePosixPath(urlsplit(location).path)
        return download(location, folder / name.name, md5 or CHECKSUMS.get(name.stem))
    if not Path(location).exists():
        raise OcuflowError(f"{location}: no such file or folder")
    return Path(location)


def download(url: str, path: Path, md5: str | None) -> Path:
    if not md5:
        raise OcuflowError(f"{url}: give the file's checksum with --md5")
    if path.exists() and _md5(path) == md5.lower():
        return path
    private.print(f"Downloading {url}")
    with atomic(path) as partial:
        try:
            with urllib.request.urlopen(url, timeout=60) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
        except OSError as error:
            raise TransientError(f"{url}: {error}; download it some other way and give its path") from None
        if (found := _md5(partial)) != md5.lower():
            raise OcuflowError(f"{url}: expected MD5 {md5}, found {found}")
    return path


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()


def mirror_bucket(url: str, folder: Path, endpoint_url: str | None) -> Path:
    """Make `folder` hold what is under the prefix, fetching only objects whose ETag is new."""
    index = folder.with_suffix(".json")
    held: dict[str, str] = read_json(index) if index.exists() else {}
    with _s3(url, endpoint_url) as (client, bucket, prefix):
        if not (objects := _list(client, bucket, prefix)):
            raise OcuflowError(f"{url}: no objects under this prefix")
        for name in set(list_files(folder)) - objects.keys():
            (folder / name).unlink()
        changed = [name for name, o in objects.items() if held.get(name) != o["ETag"] or not (folder / name).exists()]

        def get(name: str) -> str:
            with atomic(folder / name, durable=False) as partial, partial.open("wb") as file:
                client.download_fileobj(bucket, objects[name]["Key"], file)  # retries a broken stream too
            return name

        try:
            for name in progress(parallel_map(get, changed), "Fetching", len(changed)):
                held[name] = objects[name]["ETag"]
        finally:
            write_json(index, {name: held[name] for name in objects if name in held})
    private.print(f"{url}: fetched {len(changed):,} of {len(objects):,} objects")
    return folder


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
            with _s3(location, endpoint_url) as (client, bucket, key):
                client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes())


def is_stream(location: str) -> bool:
    """Return whether `location` is a pipe, a terminal or the like, which is written to and never replaced."""
    path = Path(location)
    is_descriptor = location in ("/dev/stdout", "/dev/stderr") or location.startswith(("/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or path.is_fifo() or path.is_char_device()


@contextmanager
def stored_object(url: str, endpoint_url: str | None) -> Iterator[IO[bytes] | None]:
    """Yield an S3 object's content as a stream, or None if it is absent or empty."""
    with _s3(url, endpoint_url) as (client, bucket, key):
        try:
            found = client.get_object(Bucket=bucket, Key=key)
        except client.exceptions.NoSuchKey:
            found = None
        yield found["Body"] if found and found["ContentLength"] else None


@contextmanager
def _s3(url: str, endpoint_url: str | None) -> Iterator[tuple[Any, str, str]]:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, key = url.removeprefix("s3://").partition("/")
    try:
        yield (
            boto3.Session().client("s3", endpoint_url=endpoint_url, config=Config(retries={"mode": "standard"})),
            bucket,
            key,
        )
    except (BotoCoreError, ClientError) as error:
        refused = isinstance(error, ClientError) and error.response["ResponseMetadata"]["HTTPStatusCode"] < 500
        raise (OcuflowError if refused else TransientError)(f"{url}: {error}") from None


def _list(client: Any, bucket: str, prefix: str) -> dict[str, dict[str, Any]]:
    """Objects by their path below the prefix, which is a folder (`eyes` is not `eyes2`) or one object."""
    objects, folder = {}, prefix.rstrip("/") + "/" if prefix else ""
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
        for found in page.get("Contents", ()):
            key = found["Key"]
            name = key.rpartition("/")[2] if key == prefix else key[len(folder) :] if key.startswith(folder) else ""
            # Hidden names include "..", so no key can reach outside the folder.
            if all(part and not is_litter(part) for part in name.split("/")):
                objects[name] = found
    return objects
