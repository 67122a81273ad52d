"""Bringing a source to this machine: an S3 prefix, or a file with a known checksum."""

import hashlib
import shutil
import urllib.request
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from ocuflow.data.sources.medmnist import CHECKSUMS, RECORD
from ocuflow.errors import OcuflowError
from ocuflow.runtime.files import is_litter
from ocuflow.runtime.parallel import parallel_map
from ocuflow.storage import atomic, fingerprint, read_json, write_json
from ocuflow.terminal import private, progress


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
            raise OcuflowError(f"{url}: {error}; download it some other way and give its path") from None
        if (found := _md5(partial)) != md5.lower():
            raise OcuflowError(f"{url}: expected MD5 {md5}, found {found}")
    return path


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()


def mirror_bucket(url: str, folder: Path, endpoint_url: str | None) -> Path:
    """Make `folder` hold what is under the prefix, fetching only objects whose ETag is new."""
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    index = folder.with_suffix(".json")
    held: dict[str, str] = read_json(index) if index.exists() else {}
    try:
        client = boto3.client("s3", endpoint_url=endpoint_url, config=Config(retries={"mode": "standard"}))
        objects = _list(client, bucket, prefix)
        for name in held.keys() - objects.keys():
            (folder / name).unlink(missing_ok=True)
            del held[name]
        changed = [name for name, o in objects.items() if held.get(name) != o["ETag"] or not (folder / name).exists()]

        def get(name: str) -> str:
            with atomic(folder / name, durable=False) as partial, partial.open("wb") as file:
                client.download_fileobj(bucket, objects[name]["Key"], file)  # retries a broken stream too
            return name

        for name in progress(parallel_map(get, changed), "Fetching", len(changed)):
            held[name] = objects[name]["ETag"]
    except (BotoCoreError, ClientError) as error:
        raise OcuflowError(f"{url}: {error}") from None
    finally:
        write_json(index, held)
    if not objects:
        raise OcuflowError(f"{url}: no objects under this prefix")
    private.print(f"{url}: fetched {len(changed):,} of {len(objects):,} objects")
    return folder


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
