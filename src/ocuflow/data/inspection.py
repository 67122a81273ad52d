"""Decoding every image once, and keeping what was found by the digest of its file."""

from collections import Counter
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from ocuflow.core.behaviour import behaviour
from ocuflow.core.console import progress
from ocuflow.core.errors import OcuflowError
from ocuflow.core.frames import write_parquet
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import array_digest, fingerprint
from ocuflow.data import duplicates
from ocuflow.data.archives import locate
from ocuflow.data.digests import content_digests
from ocuflow.data.manifest import join
from ocuflow.data.settings import Modality
from ocuflow.inference import refusal
from ocuflow.inference.cameras import camera_signature
from ocuflow.inference.decoding.images import UnreadableImage
from ocuflow.inference.headers import Header, read_header
from ocuflow.inference.preprocessing import Preprocessing

MODALITY_SAMPLE = 25


@dataclass(frozen=True)
class ImageMetadata(Header):
    """What a file's header says, and what decoding it showed."""

    error: str = ""  # why it cannot be read
    pixels: str = ""  # their digest, which a file's name, comments and tags do not change
    width: str = ""
    height: str = ""
    fault: str = ""  # why no model may grade it
    traits: str = ""
    descriptor: bytes = b""  # by which copies are found
    camera_signature: bytes = b""
    copy_of: str = ""  # digests of earlier images


FIELDS = [field.name for field in fields(ImageMetadata)]
PACKED_FIELDS = ["descriptor", "camera_signature"]  # the others are text


@dataclass(frozen=True)
class Inspection:
    metadata: pd.DataFrame  # by image, with its digest
    decoded: int  # how many were not in the cache


def inspect_images(root: Path, images: list[str], modality: Modality, cache: Path | None) -> Inspection:
    """Return what each image holds, and which others it is a copy of. `cache` is a folder."""
    digests = content_digests(root, images, cache)
    # A file that cannot be opened has no digest, and has a reason of its own.
    wanted = pd.DataFrame({"image": images, "digest": [digests[image] or image for image in images]}, dtype=str)
    distinct = wanted.drop_duplicates("digest")
    cache_file = cache / f"metadata-{fingerprint(modality, behaviour(inspect_images))}.parquet" if cache else None
    known = distinct.iloc[:0].reindex(columns=["image", "digest", *FIELDS])
    if cache_file and cache_file.exists():
        known = distinct.merge(pd.read_parquet(cache_file))

    new = distinct[~distinct.digest.isin(known.digest)].reset_index(drop=True)
    found = parallel_map(lambda image: vars(_inspect(locate(root, image), modality)), new.image)
    new = new.join(pd.DataFrame(progress(found, "Checking images", len(new)), columns=FIELDS))
    readable = pd.concat([known, new[new.error == ""]], ignore_index=True)
    readable["copy_of"] = _find_copies(root, readable, len(known), modality)
    if cache_file and len(readable) > len(known):  # unreadable files are tried again, since causes pass
        for outdated in set(cache_file.parent.glob("metadata-*")) - {cache_file}:
            outdated.unlink(missing_ok=True)
        write_parquet(readable.drop(columns="image"), cache_file)

    by_digest = pd.concat([readable, new[new.error != ""]]).drop(columns="image")
    metadata = wanted.merge(by_digest).set_index("image")
    metadata = metadata.astype({column: str for column in metadata if column not in PACKED_FIELDS})
    return Inspection(metadata.assign(digest=metadata.digest.where(metadata.error == "", "")), len(new))


def detect_modality(root: Path, images: list[str]) -> Modality:
    """Return the modality of most of a sample of the images."""
    votes: Counter[Modality] = Counter()
    sample = images[:: max(1, len(images) // MODALITY_SAMPLE)]
    for image in sample:
        as_fundus = _inspect(locate(root, image), "fundus")
        as_oct = _inspect(locate(root, image), "oct")
        passes_as_fundus = not (as_fundus.error or as_fundus.fault)
        is_round_or_coloured = as_fundus.traits or "grey" not in as_oct.traits
        if passes_as_fundus and is_round_or_coloured:
            votes["fundus"] += 1
        elif "layered" in as_oct.traits:
            votes["oct"] += 1
    for modality, count in votes.most_common(1):
        if count > len(sample) / 2:
            return modality
    raise OcuflowError(
        f"{root}: of {len(sample)} images sampled, {votes['fundus']} look like fundus photographs and "
        f"{votes['oct']} like OCT scans; say which they are with --modality"
    )


def _inspect(source: Path | np.ndarray, modality: Modality) -> ImageMetadata:
    header = read_header(source) if isinstance(source, Path) else Header()
    try:
        framed = Preprocessing(modality, refusal.SIDE).frame(source)
    except UnreadableImage as error:
        return ImageMetadata(**vars(header), error=str(error))
    assessed = refusal.assess(framed.pixels, modality)
    return ImageMetadata(
        **vars(header),
        pixels=array_digest(framed.pixels),
        width=str(framed.size[0]),
        height=str(framed.size[1]),
        fault=assessed.fault,
        traits=join(assessed.traits),
        descriptor=b"" if assessed.fault else duplicates.describe(framed, modality),
        camera_signature=camera_signature(framed, modality).tobytes(),
    )


def _find_copies(root: Path, metadata: pd.DataFrame, first_new: int, modality: Modality) -> pd.Series:
    """Return `copy_of`, with the rows from `first_new` on compared to all before them."""
    searched = metadata[metadata.fault == ""]
    images = searched.image.tolist()
    digests = searched.digest.tolist()
    pixels = searched.pixels.tolist()
    signatures = duplicates.Descriptors.of(searched.descriptor).signatures
    pairs = duplicates.candidates(signatures, int((searched.index < first_new).sum()))

    detail = Preprocessing(modality, duplicates.DETAIL_SIDE)
    picture = lru_cache(256)(lambda row: detail(locate(root, images[row])))

    def is_copy(pair: np.ndarray) -> bool:
        later, earlier = pair
        if pixels[later] == pixels[earlier]:
            return True
        return (
            duplicates.detailed_similarity(picture(later), picture(earlier), modality) > duplicates.MIN_COPY_SIMILARITY
        )

    copy_of = dict(zip(digests, searched.copy_of, strict=True))
    verdicts = list(progress(parallel_map(is_copy, pairs), "Comparing similar images", len(pairs)))
    for later, earlier in pairs[np.array(verdicts, bool)]:
        copy_of[digests[later]] = join(filter(None, [copy_of[digests[later]], digests[earlier]]))
    return metadata.digest.map(copy_of).fillna("").astype(str)
