"""Writing files whole or not at all, and naming things by their content."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pydantic_core

if TYPE_CHECKING:
    import numpy as np

DIGEST_LENGTH = 32
PACKAGE = Path(__file__).parents[1]
# The files that a new workspace starts with. A wheel carries the checkout's own copies; pyproject.toml lists them.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only once it is complete and, if `durable`, on disk.

    Each writer gets a scratch path of its own, so of two at once the last to finish wins, whole.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    hint = path.name[:40]  # the whole name may leave no room for more
    partial = path.with_name(f".{hint}.{secrets.token_hex(8)}.partial")
    try:
        yield partial
        if durable:
            with partial.open("rb") as written:
                os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def to_json(value: Any) -> str:
    """Return strict JSON, in which a number that could not be computed is null."""
    return pydantic_core.to_json(value, indent=2, inf_nan_mode="null").decode() + "\n"


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(to_json(value), encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def bytes_digest(content: bytes) -> str:
    """Return the first 128 bits of the SHA-256."""
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def array_digest(pixels: "np.ndarray") -> str:
    """Return a digest of an array's values, which is the same under any file name, label or dataset."""
    return bytes_digest(pixels.tobytes())


def file_digest(path: Path) -> str:
    """Return the `bytes_digest` of a file, without holding all of it in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def fingerprint(*values: Any) -> str:
    """Return a short digest of anything that can be written as JSON."""
    return hashlib.sha256(pydantic_core.to_json(values)).hexdigest()[:16]


def source_digest(*patterns: str) -> str:
    """Return a digest of the very bytes of this package's source files. For a cache's key, use `behaviour`."""
    paths = []
    for pattern in patterns:
        paths += sorted(PACKAGE.glob(pattern))
    return fingerprint([file_digest(path) for path in paths])
