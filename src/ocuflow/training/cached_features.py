"""A dataset's features from a frozen encoder, as the inputs of training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor

from ocuflow.core.console import out, progress
from ocuflow.core.parallel import parallel_map
from ocuflow.core.storage import array_digest
from ocuflow.features.cache import LIMIT_VARIABLE, FeatureCache
from ocuflow.features.torch_encoder import TorchEncoder
from ocuflow.models.foundation import Encoder
from ocuflow.training.batches import ImageDataset
from ocuflow.training.hardware import Hardware


class CachedFeatures:
    """A dataset's features, which are read from their files as batches need them. It is indexed as a tensor is."""

    device = torch.device("cpu")

    def __init__(self, dataset: ImageDataset, cache: FeatureCache) -> None:
        self.dataset = dataset
        self.cache = cache
        self.digests = list(parallel_map(lambda row: array_digest(dataset.pixels(row)), range(len(dataset))))

    def missing_rows(self) -> list[int]:
        """Return a row for each picture that the cache lacks. The others are marked as in use."""
        rows = {digest: row for row, digest in enumerate(self.digests)}
        return [row for digest, row in rows.items() if not self.cache.keep(digest)]

    def encode(self, rows: Sequence[int]) -> None:
        """Put these rows' features into the cache, for as long as it has room."""
        features = parallel_map(lambda row: self.cache.features(self.dataset.pixels(row)), rows)
        for _ in progress(features, "Encoding", len(rows)):
            if self.cache.space.is_full:
                out.print(
                    "The feature cache is full, so the remaining images are encoded in every epoch. "
                    f"Free some disk space, or raise {LIMIT_VARIABLE}."
                )
                return

    def __getitem__(self, row: int) -> Tensor:
        features = self.cache.read(self.digests[row])
        if features is None:
            features = self.cache.features(self.dataset.pixels(row))
        return torch.from_numpy(features)

    def index_select(self, dim: int, rows: Tensor) -> Tensor:
        read = parallel_map if self.cache.space.is_full else map
        return torch.stack(list(read(self.__getitem__, rows.tolist())), dim)


def open_features(encoder: Encoder, dataset: ImageDataset, hardware: Hardware, cache: Path) -> CachedFeatures:
    """Return the dataset's features. On a CPU they are the very ones that the package will compute."""
    if hardware.device.type != "cpu":
        return CachedFeatures(dataset, FeatureCache(cache, TorchEncoder(encoder, hardware.device, hardware.dtype)))
    from ocuflow.features.encoders import packaged_encoder  # all other training does without ONNX

    return CachedFeatures(dataset, FeatureCache(cache, packaged_encoder(encoder, cache)))


def cache_features(encoder: Encoder, dataset: ImageDataset, hardware: Hardware, cache: Path) -> ImageDataset:
    """Return `dataset` with features as its inputs, once the pictures that are new to the cache are encoded."""
    with FileLock(cache / "features.lock"):  # another run or rank may be encoding the same pictures
        features = open_features(encoder, dataset, hardware, cache)
        missing = features.missing_rows()
        out.print(f"Encoding {len(missing):,} of {len(dataset):,} images; the cache has the others.")
        features.encode(missing)
    return replace(dataset, cached_inputs=features, is_encoded=True)
