"""network.onnx: from pixels to logits and, where the network allows it, to a class activation map for each logit."""

from pathlib import Path

import numpy as np
import onnxruntime

from ocuflow.inference.package import MAX_NETWORK_BYTES, MAX_SIDE, InvalidPackage, network_digest, read_file
from ocuflow.inference.preprocessing import resize

FATAL = 4  # the level of logging at which ONNX Runtime does not also print what it raises


class Network:
    """It runs one image per call and one call per core, so that no answer can depend on what else is in a batch."""

    def __init__(self, path: Path) -> None:
        content = read_file(path, MAX_NETWORK_BYTES)
        self.path = path
        self.digest = network_digest(content)
        self._session = open_session(path, content)
        self._sides = {entry.name: _input_side(path, entry) for entry in self._session.get_inputs()}
        self.map_names = [output.name for output in self._session.get_outputs()[1:]]
        self.has_activation_maps = bool(self.map_names)

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Return the logits and any class activation maps. A blend takes an input and gives maps for each member."""
        feed = self._feed(pixels)
        try:
            logits, *activation_maps = (batch[0] for batch in self._session.run(None, feed))
        except Exception as error:  # ONNX Runtime's errors share no other base class
            raise InvalidPackage(self.path, f"the network failed ({error})") from None
        if np.asarray(logits).dtype.kind != "f" or not np.isfinite(logits).all():  # NaN would read as a negative
            raise InvalidPackage(self.path, "the network's logits are not finite numbers")
        if any(np.ndim(maps) != 3 or maps.shape[:1] != logits.shape for maps in activation_maps):
            raise InvalidPackage(self.path, "expected each further output to hold a map for each logit")
        return logits, tuple(activation_maps)

    def _feed(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        return {name: resize(pixels, side)[None] for name, side in self._sides.items()}


def open_session(path: Path, content: bytes) -> onnxruntime.InferenceSession:
    """Return a session that reads nothing but `content`. No library of custom operators is ever registered."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = FATAL
    options.add_session_config_entry("session.load_model_format", "ONNX")
    # A graph may name other files as its weights. They are looked for below this path, where no file can be.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", "/dev/null")
    try:
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:
        raise InvalidPackage(path, f"expected a whole ONNX network in one file ({error})") from None


def _input_side(path: Path, entry: onnxruntime.NodeArg) -> int:
    match entry.type, entry.shape:
        case "tensor(uint8)", [_, int(height), int(width), 3] if height == width and 1 <= width <= MAX_SIDE:
            return width
    raise InvalidPackage(path, f"expected an input of square RGB images up to {MAX_SIDE} px, found {entry.shape}")
