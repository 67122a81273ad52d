"""Running a package's ONNX graph in two parts: its frozen encoders, whose output is cached, and the rest."""

import copy
import hashlib
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.utils import Extractor

from ocuflow.features.cache import FeatureCache
from ocuflow.inference.model import Model
from ocuflow.inference.network import Network, open_session
from ocuflow.inference.package import InvalidPackage

PIXELS = "pixels"
FEATURES = "encoder_features"  # in a blend, both names have their member's prefix


class GraphEncoder:
    """An ONNX graph from one image's pixels to its features."""

    def __init__(self, graph: onnx.ModelProto, path: Path) -> None:
        self.graph = graph
        self.path = path  # of the file that it comes from
        self.input_name = graph.graph.input[0].name
        self.key = graph_digest(graph.graph)

    @cached_property
    def session(self) -> onnxruntime.InferenceSession:
        return open_session(self.path, self.graph.SerializeToString())

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        [batch] = self.session.run(None, {self.input_name: pixels[None]})
        return batch[0]


def graph_digest(graph: onnx.GraphProto) -> str:
    """Return a digest of what a graph computes. Its names do not count, since joining graphs changes them."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    numbers: dict[str, int] = {}
    digest = hashlib.sha256()
    for node in graph.node:
        wiring = [numbers.setdefault(name, len(numbers)) for name in (*node.input, *node.output)]
        digest.update(f"{node.domain} {node.op_type} {wiring}".encode())
        for attribute in node.attribute:
            digest.update(attribute.SerializeToString())
        for name in node.input:
            if name in constants:
                digest.update(numpy_helper.to_array(constants[name]).tobytes())
    return digest.hexdigest()[:16]


class CachedNetwork(Network):
    """A network that looks its encoders' features up in a cache, and answers exactly as the whole graph does."""

    def __init__(self, network: Network, graph: onnx.ModelProto, cache: Path, save: bool) -> None:
        vars(self).update(vars(network))
        self._save = save
        self._caches: dict[str, tuple[str, FeatureCache]] = {}  # with the name of the features, by that of the input
        extractor = Extractor(graph)
        for features in _feature_names(graph):
            pixels = features.removesuffix(FEATURES) + PIXELS
            encoder = GraphEncoder(extractor.extract_model([pixels], [features]), self.path)
            self._caches[pixels] = (features, FeatureCache(cache, encoder))

        inputs = [self._caches[name][0] if name in self._caches else name for name in self._sides]
        rest = extractor.extract_model(inputs, [output.name for output in graph.graph.output])
        self._session = open_session(self.path, rest.SerializeToString())

    def _feed(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        feed = super()._feed(pixels)
        for name, (features, cache) in self._caches.items():
            feed[features] = cache.features(feed.pop(name)[0], self._save)[None]
        return feed

    def embedding(self, pixels: np.ndarray) -> np.ndarray:
        """Return the mean of an image's features over its patches."""
        feed = self._feed(pixels)
        return np.hstack([feed[features][0].mean(axis=0) for features, _ in self._caches.values()])


def with_feature_cache(model: Model, cache: Path, save: bool = True) -> Model:
    """Return a model that gives the same answers, and runs a frozen encoder only on pictures that `cache` lacks."""
    graph = onnx.load(model.network.path, load_external_data=False)
    if not _feature_names(graph):
        return model
    cached = copy.copy(model)
    try:
        cached.network = CachedNetwork(model.network, graph, cache, save)
    except ValueError as error:
        raise InvalidPackage(model.network.path, error) from None
    return cached


def _feature_names(graph: onnx.ModelProto) -> list[str]:
    return sorted({value.name for value in graph.graph.value_info if value.name.endswith(FEATURES)})
