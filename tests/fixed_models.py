"""A package that needs no training."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ocuflow.core.task_spec import TaskSpec
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.card import Card
from ocuflow.inference.model import Model
from ocuflow.inference.preprocessing import Preprocessing

SIDE = 96
SPEC = TaskSpec("multilabel", ("normal", "glaucoma", "cataract"), "normal")
BASE_RATES = (0.8, 0.05, 0.1)
CALIBRATION = Calibration(
    (1,) * 3, (0,) * 3, (1, 0.6, 0.6), promises=Promises(), clear_below=0.2, base_rates=BASE_RATES
)


def model_that_says(folder, *probabilities, calibration=CALIBRATION):
    """Return a model that gives every picture the same probabilities."""
    logits = np.log(np.divide(probabilities, np.subtract(1, probabilities)), dtype=np.float32)[None]
    pixels = helper.make_tensor_value_info("pixels", onnx.TensorProto.UINT8, ["images", SIDE, SIDE, 3])
    output = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, 3])
    node = helper.make_node("Identity", ["fixed"], ["logits"])
    graph = helper.make_graph([node], "fixed", [pixels], [output], [numpy_helper.from_array(logits, "fixed")])
    folder.mkdir(exist_ok=True)
    network = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(network, folder / "network.onnx")
    preprocessing = Preprocessing("fundus", SIDE)
    Card("eyes", "fixed", SPEC, preprocessing, SIDE, ("round", "colour"), calibration, "fixed", {}, (), {}).write(
        folder
    )
    return Model(folder)
