import resource

import numpy as np
import pytest
from support import fundus

from ocuflow.data.store import _write_shards


def test_a_shard_that_does_not_fit_is_reported_with_its_cause(tmp_path):
    side = 2048
    pixels = np.resize(fundus(0), (side, side, 3))
    [shard] = _write_shards(tmp_path, "whole", ["a"], iter([pixels]), side)
    assert np.array_equal(np.load(shard, mmap_mode="r")["pixels"], [pixels])

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (pixels.nbytes // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            _write_shards(tmp_path, "cut", ["a"], iter([pixels]), side)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [shard]
