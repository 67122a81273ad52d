"""Decoding every image once, and remembering what was found until its file changes."""

import hashlib
from collections import Counter
from dataclasses import asdict, dataclass, fields
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.data import duplicates
from ocuflow.data.archives import file_of, locate
from ocuflow.data.headers import Header, read_header
from ocuflow.data.manifest import join
from ocuflow.data.settings import Modality
from ocuflow.errors import OcuflowError
from ocuflow.frames import write_parquet
from ocuflow.runtime import quality
from ocuflow.runtime.images import MAX_BYTES, UnreadableImage
from ocuflow.runtime.parallel import parallel_map
from ocuflow.runtime.preprocessing import Preprocessing
from ocuflow.storage import code_fingerprint, fingerprint
from ocuflow.terminal import progress

# What is remembered holds only for this code.
CODE = ("runtime/*.py", "data/duplicates.py", "data/headers.py", "data/inspection.py")


@dataclass(frozen=True)
class Facts(Header):
    error: str = ""  # why it cannot be read
    digest: str = ""
    width: str = ""
    height: str = ""
    fault: str = ""
    traits: str = ""
    signature: bytes = b""
    copy_of: str = ""  # digests of earlier images


@dataclass(frozen=True)
class Inspection:
    facts: pd.DataFrame  # by image
    decoded: int  # how many were not remembered


def inspect_images(root: Path, images: list[str], modality: Modality, memory: Path | None) -> Inspection:
    version = fingerprint(modality, code_fingerprint(*CODE))
    stamp = cache(lambda file: f"{version} {_stamp(root / file)}")
    wanted = pd.DataFrame({"image": images, "stamp": [stamp(file_of(image)) for image in images]}, dtype=str)
    columns = [field.name for field in fields(Facts)]
    known = wanted.iloc[:0].reindex(columns=[*wanted, *columns])
    if memory and memory.exists():
        known = wanted.merge(pd.read_parquet(memory))
    new = wanted[~wanted.image.isin(known.image)].reset_index(drop=True)

    found = parallel_map(lambda image: vars(_inspect(locate(root, image), modality)), new.image)
    new = new.join(pd.DataFrame(progress(found, "Checking images", len(new)), columns=columns))
    readable = pd.concat([known, new[new.error == ""]], ignore_index=True)
    readable["copy_of"] = _find_copies(root, readable, len(known), modality)
    if memory and (len(new) or len(known) < len(images)):  # unreadable files are tried again: causes pass
        write_parquet(readable, memory)
    facts = pd.concat([readable, new[new.error != ""]]).set_index("image").drop(columns=["stamp", "signature"])
    return Inspection(facts.astype(str), len(new))


def detect_modality(root: Path, images: list[str]) -> Modality:
    """By majority of a sample."""
    votes: Counter[Modality] = Counter()
    sample = images[:: max(1, len(images) // 25)]
    for image in sample:
        fundus, oct = (_inspect(locate(root, image), modality) for modality in ("fundus", "oct"))
        is_fundus = not (fundus.error or fundus.fault) and (bool(fundus.traits) or "grey" not in oct.traits)
        votes.update(["fundus"] if is_fundus else ["oct"] if "layered" in oct.traits else [])
    for modality, count in votes.most_common(1):
        if count > len(sample) / 2:
            return modality
    raise OcuflowError(
        f"{root}: of {len(sample)} images sampled, {votes['fundus']} look like fundus photographs and "
        f"{votes['oct']} like OCT scans; say which they are with --modality"
    )


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return "absent"
    return f"{status.st_size} {status.st_mtime_ns}"


def _inspect(source: Path | np.ndarray, modality: Modality) -> Facts:
    try:
        content = source.read_bytes() if isinstance(source, Path) and source.stat().st_size <= MAX_BYTES else source
        framed = Preprocessing(modality, quality.SIDE).frame(content)
    except OSError as error:
        return Facts(error=error.strerror or "cannot be opened")
    except UnreadableImage as error:
        return Facts(error=str(error))
    assessed = quality.assess(framed.pixels, modality)
    identity = content if isinstance(content, bytes) else np.asarray(content).tobytes()
    return Facts(
        **asdict(read_header(content) if isinstance(content, bytes) else Header()),
        digest=hashlib.sha256(identity).hexdigest()[:32],
        width=str(framed.size[0]),
        height=str(framed.size[1]),
        fault=assessed.fault,
        traits=join(assessed.traits),
        signature=duplicates.signature(framed.pixels, modality).tobytes(),
    )


def _find_copies(root: Path, facts: pd.DataFrame, first_new: int, modality: Modality) -> pd.Series:
    """`copy_of`, with the rows from `first_new` on compared to all before them."""
    searched = facts[(facts.fault == "") & ~facts.digest.duplicated()]
    images, digests = searched.image.tolist(), searched.digest.tolist()
    signatures = np.frombuffer(b"".join(searched.signature), np.float16).reshape(-1, duplicates.BANDS**2)
    pairs = duplicates.candidates(signatures, int((searched.index < first_new).sum()))
    detail = Preprocessing(modality, duplicates.DETAIL_SIDE)
    picture = lru_cache(256)(lambda row: detail(locate(root, images[row])))
    scores = parallel_map(lambda pair: duplicates.likeness(picture(pair[0]), picture(pair[1]), modality), pairs)
    copy_of = dict(zip(digests, searched.copy_of, strict=True))
    for (later, earlier), score in zip(pairs, progress(scores, "Comparing similar images", len(pairs)), strict=True):
        if score > duplicates.SAME:
            copy_of[digests[later]] = join(filter(None, [copy_of[digests[later]], digests[earlier]]))
    return facts.digest.map(copy_of).fillna("").astype(str)
