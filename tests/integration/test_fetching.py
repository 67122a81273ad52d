import functools
import hashlib
import http.server
import socket
import subprocess
import sys
import threading

import pytest
from support import ocuflow, read_csv

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.data import fetching
from ocuflow.data.fetching import delivered, fetch
from ocuflow.data.s3 import stored_object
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


def test_one_object_is_written_read_and_fetched(bucket, tmp_path):
    url = "s3://ocuflow/single/a [1]*.csv"
    with stored_object(url, bucket.url) as content:
        assert content is None
    with delivered(url, bucket.url) as path:
        path.write_bytes(b"image\n")
    with stored_object(url, bucket.url) as content:
        assert content.read() == b"image\n"
    assert (fetch(url, tmp_path, bucket.url) / "a [1]*.csv").read_bytes() == b"image\n"


@pytest.mark.parametrize(
    ("url", "variables", "message"),
    [
        ("s3://ocuflow/nothing", {}, "no objects under this prefix"),
        ("s3://absent/nothing", {}, "NoSuchBucket"),
        ("s3://ocuflow/nothing", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch"),
        ("s3://ocuflow/nothing", {"AWS_SECRET_ACCESS_KEY": "", "AWS_ACCESS_KEY_ID": ""}, "set AWS_ACCESS_KEY_ID"),
        ("s3://ocuflow/nothing", {"AWS_PROFILE": "misspelt"}, "misspelt"),
    ],
)
def test_what_the_user_must_fix_is_not_tried_again(bucket, tmp_path, monkeypatch, url, variables, message):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(OcuflowError, match=message) as error:
        fetch(url, tmp_path, bucket.url)
    assert not isinstance(error.value, TransientError)


def test_a_server_that_is_down_may_be_tried_again(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with socket.socket() as closed:  # bound but not listening, so connections are refused
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(TransientError, match="Could not connect"):
            fetch("s3://ocuflow/many", tmp_path, f"http://127.0.0.1:{closed.getsockname()[1]}")


def test_local_files_need_no_network_library(tmp_path):
    code = f"import sys, ocuflow.data.fetching as f; f.fetch('.', f.Path({str(tmp_path)!r})); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"s3fs", "botocore", "aiohttp", "pooch"} & set(modules)


def test_octmnist_is_downloaded_once_and_checked(tmp_path, monkeypatch):
    (served := tmp_path / "served").mkdir()
    (served / "octmnist_64.npz").write_bytes(b"arrays")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(fetching, "RECORD", f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(OcuflowError, match=r"MD5 .* expected .*e229e944"):
            fetch("octmnist_64", tmp_path / "cache")
        assert not list_files(tmp_path / "cache")
        with pytest.raises(OcuflowError, match="404") as absent:
            fetch("octmnist_128", tmp_path / "cache")
        assert not isinstance(absent.value, TransientError)
        monkeypatch.setitem(fetching.CHECKSUMS, "octmnist_64", hashlib.md5(b"arrays").hexdigest())
        assert fetch("octmnist_64", tmp_path / "cache").read_bytes() == b"arrays"
        server.shutdown()
    assert fetch("octmnist_64", tmp_path / "cache").name == "octmnist_64.npz"
    with pytest.raises(TransientError, match="download it some other way"):
        fetch("octmnist_128", tmp_path / "cache")
