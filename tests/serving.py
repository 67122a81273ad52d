"""A model that needs no training, photographs on which it decides as told, and a running server."""

import contextlib
import io
import ssl
import threading
from dataclasses import dataclass

import httpx
import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image
from support import fundus, wait_for

from ocuflow.core.task_spec import TaskSpec
from ocuflow.inference.calibration import Calibration, Promises
from ocuflow.inference.card import Card
from ocuflow.inference.model import Model
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.records.answers import record_answers
from ocuflow.records.store import open_at
from ocuflow.records.uploads import Upload, read_upload, tabulate, tell_people
from ocuflow.server.running import Address, create_server, listen
from ocuflow.server.service import Service

SIDE = 96
SPEC = TaskSpec("multilabel", ("normal", "glaucoma", "cataract"), "normal")
BLUES = {"clear": 10, "review": 40, "refer": 70}  # the mean of the blue channel


def tiny_model(folder, task="eyes", spec=SPEC, name=None):
    """Return a model that finds the first disease of `spec` in blue photographs, and draws heatmaps."""
    disease = 1 if spec.kind == "binary" else spec.abnormal[0]
    healthy = 0 if spec.kind in ("binary", "ordinal") else spec.healthy
    weights = np.zeros((spec.outputs, 3, 1, 1), np.float32)
    biases = np.full(spec.outputs, -8, np.float32)
    weights[disease, 2] = 0.12
    biases[disease] = -0.12 * BLUES["review"]
    if healthy is not None:
        biases[healthy] = 0
    nodes = [
        helper.make_node("Cast", ["pixels"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("AveragePool", ["planes"], ["cells"], kernel_shape=[8, 8], strides=[8, 8]),
        helper.make_node("Conv", ["cells", "weights", "biases"], ["maps"]),
        helper.make_node("ReduceMean", ["maps"], ["logits"], axes=[2, 3], keepdims=0),
    ]
    pixels = helper.make_tensor_value_info("pixels", onnx.TensorProto.UINT8, ["images", SIDE, SIDE, 3])
    outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ("logits", "maps")]
    constants = [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(biases, "biases")]
    graph = helper.make_graph(nodes, "blue", [pixels], outputs, constants)
    folder.mkdir(parents=True, exist_ok=True)
    network = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(network, folder / "network.onnx")

    count = len(spec.findings)
    calibration = Calibration((1,) * count, (0,) * count, (0.8,) * count, promises=Promises(), clear_below=0.2)
    Card(task, "blue", spec, Preprocessing("fundus", SIDE), SIDE, ("round",), calibration, "blue", {}, (), {}).write(
        folder
    )
    return Model(folder, name)


def photo_pixels(seed, decision="refer"):
    """Return a fundus on which the tiny model makes this decision. Each seed gives another picture."""
    pixels = fundus(seed).copy()
    framed = Preprocessing("fundus", SIDE)(pixels)
    field = pixels.max(axis=2) > 20
    pixels[..., 2] = field * round(BLUES[decision] / (framed.max(axis=2) > 20).mean())
    return pixels


def photo(seed, decision="refer", format="PNG"):
    """Return the contents of such a file."""
    file = io.BytesIO()
    Image.fromarray(photo_pixels(seed, decision)).save(file, format)
    return file.getvalue()


def tiny_service(folder, **options):
    """Return a service with the tiny model and empty records, both in `folder`."""
    model = tiny_model(folder / "model")
    return Service(open_at(folder / "records"), model.card.task, model, **options)


def submit(service, name, content, time=None, **stated):
    """Grade and record one file without a server, and return its `Answer`."""
    readings = [read_upload(service.model, Upload(name, content, **stated))]
    tell_people(service.model, readings)
    files = tabulate(service.model, readings)
    return record_answers(service.records, service.model, files, "serve", service.sample_cleared, time)[0]


@dataclass
class Running:
    url: str
    client: httpx.Client


@contextlib.contextmanager
def running(service, port=0, certificate=None, key=None):
    """Serve on loopback from a thread of this process."""
    address = Address("127.0.0.1", port, certificate, key)
    server = create_server(service, address)
    with listen(address) as listener:
        url = f"{'https' if certificate else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_for(lambda: server.started, 30, "the server")
            trusted = ssl.create_default_context(cafile=certificate) if certificate else False
            with httpx.Client(base_url=url, timeout=60, trust_env=False, verify=trusted) as client:
                yield Running(url, client)
        finally:
            server.should_exit = True
            thread.join(30)
