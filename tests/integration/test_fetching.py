import functools
import hashlib
import http.server
import threading

import pytest
from support import ocuflow, read_csv

from ocuflow.core.errors import OcuflowError
from ocuflow.data import fetching
from ocuflow.data.fetching import fetch
from ocuflow.data.sample import generate
from ocuflow.inference.files import list_files

pytestmark = pytest.mark.xdist_group("trained")


@pytest.fixture
def bucket(s3, monkeypatch):
    for name, value in s3.keys.items():
        monkeypatch.setenv(name, value)
    return s3


def test_only_changed_objects_are_fetched_again(bucket, tmp_path, capsys):
    def put(key, body):
        bucket.client.put_object(Bucket="ocuflow", Key=key, Body=body)

    for number in range(1005):  # a listing's page holds 1,000
        put(f"many/{number}.txt", b"old")
    put("many2/other.txt", b"not under the prefix")
    put("many/.DS_Store", b"litter")
    folder = fetch("s3://ocuflow/many", tmp_path, bucket.url)
    assert len(list(folder.iterdir())) == 1005

    put("many/0.txt", b"new")
    put("many/sub/é 1.txt", b"added")
    bucket.client.delete_object(Bucket="ocuflow", Key="many/1.txt")
    assert fetch("s3://ocuflow/many", tmp_path, bucket.url) == folder
    assert "fetched 2 of 1,005" in capsys.readouterr().err
    assert (folder / "0.txt").read_bytes() == b"new"
    assert {"sub/é 1.txt", "1.txt"} & set(list_files(folder)) == {"sub/é 1.txt"}


def test_a_bucket_is_checked_added_and_graded_like_a_folder(bucket, workspace, tmp_path):
    generate(tmp_path / "export", 40, seed=5)
    bucket.upload(tmp_path / "export", "export")
    remote = ["s3://ocuflow/export/", "--endpoint-url", bucket.url]
    for name, place in ("local", [tmp_path / "export"]), ("remote", remote):
        ocuflow("data", "check", *place, "--format", "table", "--out", tmp_path / f"{name}.csv", cwd=tmp_path)
    assert (tmp_path / "remote.csv").read_text() == (tmp_path / "local.csv").read_text()
    ocuflow("data", "add", "sample2", *remote, "--format", "table", cwd=workspace)
    assert len(list((workspace / "data/sample2/images").iterdir())) == 80
    ocuflow("predict", "sample", *remote, "--out", tmp_path / "results.csv", cwd=workspace)
    assert read_csv(tmp_path / "results.csv").image[0] == "s3://ocuflow/export/images/S00000_left.jpg"


def test_faults_of_a_bucket_are_one_line(bucket, tmp_path, monkeypatch):
    with pytest.raises(OcuflowError, match="no objects under this prefix"):
        fetch("s3://ocuflow/nothing", tmp_path, bucket.url)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(OcuflowError, match="SignatureDoesNotMatch"):
        fetch("s3://ocuflow/nothing", tmp_path, bucket.url)


def test_octmnist_is_downloaded_once_and_checked(tmp_path, monkeypatch):
    (served := tmp_path / "served").mkdir()
    (served / "octmnist_64.npz").write_bytes(b"arrays")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(fetching, "RECORD", f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(OcuflowError, match="expected MD5 e229e944"):
            fetch("octmnist_64", tmp_path / "cache")
        assert not list_files(tmp_path / "cache")
        monkeypatch.setitem(fetching.CHECKSUMS, "octmnist_64", hashlib.md5(b"arrays").hexdigest())
        assert fetch("octmnist_64", tmp_path / "cache").read_bytes() == b"arrays"
        server.shutdown()
    assert fetch("octmnist_64", tmp_path / "cache").name == "octmnist_64.npz"
