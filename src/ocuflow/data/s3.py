"""Reading and writing S3 objects, with errors that say whether another try may help."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from posixpath import basename
from typing import IO, TYPE_CHECKING

from ocuflow.core.console import private, progress
from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import atomic, read_json, write_json
from ocuflow.inference.files import is_litter, list_files

if TYPE_CHECKING:
    from s3fs import S3FileSystem

BUSY_STATUSES = (408, 429)  # besides the server's own errors, which start at 500


def mirror_prefix(url: str, folder: Path, endpoint_url: str | None, is_wanted: Callable[[str], bool] = bool) -> Path:
    """Return `folder`, made to hold what is wanted of the prefix. Only objects whose ETag is new are fetched."""
    index = folder.with_suffix(".json")
    etags: dict[str, str] = read_json(index) if index.exists() else {}
    with _connect(url, endpoint_url) as s3:
        objects = _list_objects(s3, url)
        if not objects:
            raise OcuflowError(f"{url}: no objects under this prefix")
        objects = {name: details for name, details in objects.items() if is_wanted(name)}
        for name in set(list_files(folder)) - objects.keys():
            (folder / name).unlink()

        def is_current(name: str) -> bool:
            return etags.get(name) == objects[name]["ETag"] and (folder / name).exists()

        def get(name: str) -> str:
            with atomic(folder / name, durable=False) as partial:
                s3.get_file(objects[name]["name"], str(partial))
            return name

        changed = [name for name in objects if not is_current(name)]
        try:
            for name in progress(parallel_map(get, changed), "Fetching", len(changed)):
                etags[name] = objects[name]["ETag"]
        finally:
            write_json(index, {name: etags[name] for name in objects if name in etags})
    private.print(f"{url}: fetched {len(changed):,} of {len(objects):,} objects")
    return folder


def drop_from_mirror(folder: Path, names: Collection[str]) -> None:
    """Remove files from a mirror, and their names from its index. The next fetch gets them again."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
    index = folder.with_suffix(".json")
    if index.exists():
        write_json(index, {name: etag for name, etag in read_json(index).items() if name not in names})


def upload(path: Path, url: str, endpoint_url: str | None) -> None:
    with _connect(url, endpoint_url) as s3:
        s3.pipe_file(url, path.read_bytes())


@contextmanager
def stored_object(url: str, endpoint_url: str | None) -> Iterator[IO[bytes] | None]:
    """Yield an object's content as a stream, or None if it is absent or empty."""
    with _connect(url, endpoint_url) as s3:
        try:
            size = s3.size(url)
        except FileNotFoundError:
            size = 0
        if not size:
            yield None
            return
        with s3.open(url, "rb", size=size) as content:
            yield content


def _list_objects(s3: "S3FileSystem", url: str) -> dict[str, dict[str, str]]:
    """Return the objects by their path below the prefix, which is a folder (`eyes` is not `eyes2`) or one object."""
    prefix = url.removeprefix("s3://").rstrip("/")
    objects = {}
    for path, details in s3.find(url, detail=True).items():
        name = basename(path) if path == prefix else path.removeprefix(f"{prefix}/")
        # Hidden names include "..", so no key can reach outside the folder.
        if all(part and not is_litter(part) for part in name.split("/")):
            objects[name] = details
    return objects


@contextmanager
def _connect(url: str, endpoint_url: str | None) -> Iterator["S3FileSystem"]:
    """Yield a file system, and turn its errors into one line about `url`."""
    import aiohttp  # these are slow to import, and local files need none of them
    from botocore import exceptions
    from s3fs import S3FileSystem

    try:
        yield S3FileSystem(
            endpoint_url=endpoint_url,
            config_kwargs={"retries": {"mode": "standard"}},
            skip_instance_cache=True,
        )
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise OcuflowError(
            f"{url}: found no S3 credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        ) from None
    except (exceptions.ProfileNotFound, exceptions.ConfigParseError, exceptions.ParamValidationError) as error:
        raise OcuflowError(f"{url}: {error}") from None
    except (exceptions.BotoCoreError, aiohttp.ClientError, TimeoutError) as error:
        raise TransientError(f"{url}: {error}") from None
    except OSError as error:
        response = error.__cause__  # s3fs raises the server's answer as the nearest OSError
        if not isinstance(response, exceptions.ClientError):
            raise
        status = response.response["ResponseMetadata"]["HTTPStatusCode"]
        error_type = TransientError if status >= 500 or status in BUSY_STATUSES else OcuflowError
        raise error_type(f"{url}: {response}") from None
