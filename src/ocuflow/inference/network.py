"""network.onnx: from pixels to logits and, where the network allows it, to the evidence for each logit."""

from pathlib import Path

import numpy as np
import onnxruntime

from ocuflow.inference.preprocessing import resize


class Network:
    """One image per call and one call per core, so that no answer can depend on what else is in a batch."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._sides = {entry.name: entry.shape[1] for entry in self._session.get_inputs()}  # a blend has two

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        feed = {name: resize(pixels, side)[None] for name, side in self._sides.items()}
        logits, *evidence = (batch[0] for batch in self._session.run(None, feed))
        return logits, tuple(evidence)
