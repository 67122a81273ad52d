"""A workspace's files: how they are written, what git takes of them, and what DVC notices."""

from fnmatch import fnmatch

from ocuflow.storage import atomic


def test_two_writers_of_one_path_do_not_collide(tmp_path):
    path = tmp_path / ("n" * 250)
    with atomic(path) as first:
        first.write_text("first")
        with atomic(path) as second:
            second.write_text("second")
        assert path.read_text() == "second"
    assert path.read_text() == "first"
    assert fnmatch(first.name, ".*.partial")
    assert list(tmp_path.iterdir()) == [path]
