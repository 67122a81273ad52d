"""Every test here takes `device`, and runs on the CPU and on a GPU. None may import more than the training core."""

import numpy as np
import pytest
import torch

from ocuflow.data.sample import draw_eye


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    return request.param


@pytest.fixture(scope="session")
def eyes():
    """Photographs of which every second one has exudates."""
    return [draw_eye(np.random.default_rng([99, row]), "left", ["exudates"] * (row % 2))[0] for row in range(16)]
