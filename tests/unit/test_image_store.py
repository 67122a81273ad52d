import resource

import numpy as np
import pytest
from support import fundus

from ocuflow.data.store import _write_shards, open_stores, store_version, update_store
from ocuflow.inference.preprocessing import Preprocessing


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


def test_a_store_holds_several_sizes_and_new_images_leave_old_shards_alone(tmp_path):
    small = Preprocessing("fundus", 16)
    large = Preprocessing("fundus", 24)

    def update(preprocessing, digests, others):
        pixels = np.zeros((preprocessing.size, preprocessing.size, 3), np.uint8)
        return update_store(tmp_path, preprocessing, digests, lambda digest: pixels + int(digest), others)

    assert [update(form, "12", [small, large]) for form in (small, large)] == [2, 2]
    written = {path: path.stat().st_ino for path in tmp_path.iterdir()}
    assert [update(form, "123", [small, large]) for form in (small, large)] == [1, 1]
    assert {path: path.stat().st_ino for path in written} == written
    assert np.array_equal(open_stores([tmp_path], store_version(large), "3")[0], np.full((24, 24, 3), 3))

    assert update(small, "123", [small]) == 0
    assert {path.name.partition("-")[0] for path in tmp_path.iterdir()} == {store_version(small)}
