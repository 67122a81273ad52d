"""/predict over real HTTP: its answers, its limits and its records."""

import io
import itertools
import secrets
import socket
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import pandas as pd
import pytest
from cluster import offline_checkout
from PIL import ExifTags, Image
from serving import photo, photo_pixels, tiny_model, tiny_service
from sqlalchemy import select
from support import Service as Process
from support import free_port, oct_scan, ocuflow, save, save_dicom, wait_for

from ocuflow.core.frames import write_csv
from ocuflow.inference.decoding import images as decoder
from ocuflow.records.grading_tables import Grade
from ocuflow.records.photographs import describe_photograph
from ocuflow.records.schema import Answer, Photograph
from ocuflow.records.store import open_at
from ocuflow.server.service import Limits

# The command, which at its end names the libraries that a folder's model must do without.
SERVE = """
import atexit, sys
from ocuflow.cli import main
atexit.register(lambda: print("Imported:", sorted({"torch", "dvc", "mlflow", "prefect"} & set(sys.modules))))
main()
"""


@pytest.fixture
def service(tmp_path):
    return tiny_service(tmp_path)


def recorded(records):
    with records.read() as session:
        return session.execute(select(Photograph.name, Answer.version, Answer.decision).join(Answer)).all()


def hold_model(service, monkeypatch):
    """Keep every image in the network until the returned event is set."""
    release = threading.Event()
    read = service.model.read
    monkeypatch.setattr(service.model, "read", lambda source: release.wait(60) and read(source))
    return release


def queued(client):
    return float(client.get("/metrics").text.split("\nocuflow_queued_images ")[1].split()[0])


def start_request(client, headers):
    """Return a connection on which only the headers of a request have been sent."""
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), 30)
    connection.sendall(f"POST /predict HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n".encode())
    return connection


def test_raw_and_multipart_answers_are_those_of_predict(service, client, tmp_path):
    folder = tmp_path / "images"
    save(folder / "1_left.jpg", photo_pixels(0, "refer"))
    save(folder / "1_right.png", photo_pixels(1, "clear"))
    save(folder / "2_left.tif", photo_pixels(2, "review") // 8)
    save(folder / "scan.png", oct_scan(0))
    save_dicom(folder / "IM1.dcm", photo_pixels(3, "review"), PatientID="P9", ImageLaterality="R")
    (folder / "œil.jpg").write_bytes(photo(0, format="JPEG")[:600])
    files = {path.name: path.read_bytes() for path in sorted(folder.iterdir())}
    ocuflow("predict", service.model.folder, *files, "--out", tmp_path / "expected.csv", cwd=folder)

    together = client.post("/predict", files=[("file", file) for file in files.items()]).json()
    write_csv(pd.DataFrame(together["rows"]), tmp_path / "served.csv")
    assert (tmp_path / "served.csv").read_text() == (tmp_path / "expected.csv").read_text()
    assert {row["status"] for row in together["rows"]} == {"ok", "ungradable", "unreadable"}
    people = {image["image"]: (image["patient"], image["eye"]) for image in together["images"]}
    assert (people["1_left.jpg"], people["IM1.dcm"], people["scan.png"]) == (
        ("1", "left"),
        ("P9", "right"),
        (None, None),
    )

    def post_raw(name):
        return client.post("/predict", params={"name": name}, content=files[name]).json()["rows"]

    with ThreadPoolExecutor(6) as pool:
        assert [row for rows in pool.map(post_raw, files) for row in rows] == together["rows"]
    expected = [(image["image"], "eyes@blue", image["decision"]) for image in together["images"]]
    assert sorted(recorded(service.records)) == sorted(2 * expected)


def test_a_lossless_file_is_decoded_once_and_keeps_its_identity(service, client, tmp_path, monkeypatch):
    pixels = photo_pixels(0).repeat(3, axis=0).repeat(3, axis=1)
    contents = [
        save(tmp_path / "a.png", pixels).read_bytes(),
        save_dicom(tmp_path / "b.dcm", pixels[::-1]).read_bytes(),
    ]
    expected = [describe_photograph(content, "fundus").pixels for content in contents]
    opened = []
    open_file = decoder._open
    monkeypatch.setattr(decoder, "_open", lambda file: opened.append(file) or open_file(file))
    for content in contents:
        client.post("/predict", content=content).raise_for_status()
    with service.records.read() as session:
        assert session.scalars(select(Photograph.pixels).order_by(Photograph.id)).all() == expected
    assert len(opened) == 2


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "I;16"])
def test_sharing_a_decoded_file_changes_no_pixel(format, mode):
    pixels = photo_pixels(0)[20:-20]
    image = (
        Image.fromarray(pixels[..., 0].astype("uint16") * 16)
        if mode == "I;16"
        else Image.fromarray(pixels).convert(mode)
    )
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    file = io.BytesIO()
    (image.convert("L") if format in ("JPEG", "WEBP") and mode != "RGB" else image).save(file, format, exif=exif)
    shared = decoder.decode_once(file.getvalue())
    for side in 32, 500:
        found, expected = (decoder.decode(source, side) for source in (shared, file.getvalue()))
        assert (found.size, found.scale) == (expected.size, expected.scale)
        assert found.pixels.tobytes() == expected.pixels.tobytes()


def test_what_a_request_states_outranks_headers_and_names(service, client, tmp_path):
    dicom = save_dicom(tmp_path / "x.dcm", photo_pixels(0), PatientID="P9", ImageLaterality="R").read_bytes()
    files = [("file", ("5_right.png", photo(1))), ("image", ("5_right.png", dicom))]
    images = client.post("/predict?site=North", files=files, data={"patient": "A7", "eye": ["OS", ""]}).json()["images"]
    assert [(image["patient"], image["eye"]) for image in images] == [("A7", "left"), ("A7", "right")]
    assert images[0]["patient_from"] == "the request"

    service.patient_pattern = r"^id(\d+)"
    [image] = client.post("/predict?name=id12-3.png&patient=unknown", content=photo(2)).json()["images"]
    assert image["patient"] == "12"


@pytest.mark.parametrize(
    ("request_", "status", "reason"),
    [
        ({}, 400, "send an image"),
        ({"json": {"path": "eye.png"}}, 415, "send an image"),
        ({"files": {"file": (None, "eye.png")}}, 400, "send an image"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        ({"content": b"x" * 99, "headers": {"Content-Type": "multipart/form-data; boundary=b"}}, 400, "multipart"),
        ({"content": b"x", "params": {"eye": "both"}}, 400, "left or right"),
        ({"content": b"x", "params": {"patient": ["1", "2"]}}, 400, "one for each"),
        ({"content": b"x", "params": {"site": "x" * 201}}, 400, "at most 200"),
        ({"files": [("file", ("x", b"x"))] * 65}, 413, "64"),
    ],
)
def test_a_wrong_request_is_told_why_and_leaves_nothing(service, client, request_, status, reason):
    response = client.post("/predict", **request_)
    assert (response.status_code, reason in response.json()["detail"]) == (status, True)
    assert recorded(service.records) == []
    assert queued(client) == 0


def test_no_request_can_name_a_file(service, client, tmp_path):
    path = save(tmp_path / "mine.png", photo_pixels(0))
    [row] = client.post("/predict", params={"name": str(path)}, content=str(path)).json()["rows"]
    assert row["status"] == "unreadable"
    for name in str(path), "../../mine.png":
        client.post("/predict", files={"file": (name, photo(1))}).raise_for_status()
    assert save(tmp_path / "again.png", photo_pixels(0)).read_bytes() == path.read_bytes()
    assert list(tmp_path.rglob("mine.png")) == [path]
    assert [client.get(f"/static/{name}").status_code for name in ("layout.html", "..%2Fapp.py")] == [404, 404]


def test_a_request_that_is_too_large_or_too_slow_is_refused_before_it_ends(service, client):
    service.limits = Limits(request_bytes=1000, upload_seconds=0.3)
    for length, status in (1001, b" 413 "), (1000, b" 408 "):
        with start_request(client, f"Content-Length: {length}") as connection:
            assert status in connection.recv(100)
    assert client.post("/predict", content=iter([b"x" * 600] * 2)).status_code == 413
    assert client.post("/predict", content=b"x" * 1000).status_code == 200
    assert client.post("/sign-in", data={"name": "x" * 20_000_001}).status_code == 413


def test_a_full_queue_refuses_at_once_and_answers_all_that_it_took(service, client, monkeypatch):
    service.limits = Limits(queued_images=3)
    release = hold_model(service, monkeypatch)
    content = photo(0)
    with ThreadPoolExecutor(3) as pool:
        taken = [pool.submit(client.post, "/predict", content=content) for _ in range(2)]
        wait_for(lambda: queued(client) == 2, 30)
        assert client.post("/predict", files=[("file", ("x", content))] * 2).status_code == 503
        taken.append(pool.submit(client.post, "/predict", content=content))
        wait_for(lambda: queued(client) == 3, 30)
        with start_request(client, "Content-Length: 5") as connection:
            assert b" 503 " in connection.recv(100)
        assert client.post("/predict", content=content).headers["Retry-After"] == "1"
        assert client.get("/health").status_code == 200
        release.set()
        assert [future.result().status_code for future in taken] == [200] * 3
    assert (queued(client), len(recorded(service.records))) == (0, 3)


def test_a_sender_who_hangs_up_frees_the_queue(client):
    with start_request(client, "Content-Length: 5"):
        wait_for(lambda: queued(client) == 1, 30)
    wait_for(lambda: queued(client) == 0, 30)


def test_an_answer_that_cannot_be_recorded_is_not_given(service, client):
    service.records.path("").write_text("in the way")
    assert client.post("/predict", content=photo(0)).status_code == 503
    service.records.path("").unlink()
    assert client.post("/predict", content=photo(0)).status_code == 200
    with closing(sqlite3.connect(service.records.folder / "records.db")) as database:
        database.execute("ALTER TABLE versions RENAME TO away")
    assert client.post("/predict", content=photo(0)).status_code == 503
    assert client.get("/health").json()["status"] == "failing"
    assert len(recorded(service.records)) == 1


def test_a_failure_logs_its_place_and_not_its_message(service, client, monkeypatch, capsys):
    monkeypatch.setattr(service.model, "read", lambda source: {}[source])
    assert client.post("/predict", content=b"zebra").status_code == 500
    log = capsys.readouterr().out
    assert "KeyError" in log
    assert "zebra" not in log


def test_health_and_metrics_name_the_model_and_no_patient(service, client):
    assert client.get("/health").json() == {"status": "ok", "task": "eyes", "model": "eyes@blue", "problem": None}
    client.post("/predict?patient=zebra&site=zebra&name=zebra.png", content=photo(0))
    client.get("/zebra")
    client.get("/static/zebra")
    metrics = client.get("/metrics").text
    assert 'ocuflow_answers_total{decision="refer",model="eyes@blue"} 1' in metrics
    assert 'ocuflow_requests_total{route="/predict",status="200"} 1' in metrics
    assert "zebra" not in metrics

    service.model = None
    assert (client.get("/health").status_code, client.post("/predict", content=photo(0)).status_code) == (503, 503)


def test_openapi_describes_the_answer(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/predict", "/health", "/metrics"}
    schema = paths["/predict"]["post"]["responses"]["200"]["content"]["application/json"]["schema"]["properties"]
    answer = client.post("/predict", content=photo(0)).json()
    assert list(answer) == list(schema)
    for part in "images", "rows":
        assert list(answer[part][0]) == list(schema[part]["items"]["properties"])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_command_needs_no_workspace_and_a_kill_loses_no_answer_or_grade(tmp_path):
    model = tiny_model(tmp_path / "model").folder
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-c", SERVE, "serve", model, "--port", port]
    dicom = save_dicom(tmp_path / "x.dcm", photo_pixels(0), PatientID="zebra" * 20).read_bytes()
    log = tmp_path / "server.log"
    answered = []

    def post(number):
        with suppress(httpx.TransportError):
            client.post(f"{url}/predict?name=zebra{number}&patient=zebra{number}", content=dicom).raise_for_status()
            answered.append(f"zebra{number}")

    def ask(path, **body):
        return client.post(f"{url}/review/{path}", json=body, headers={"X-Grader": "A"}).raise_for_status().json()

    sent = []
    acknowledged = []

    def grade_until_killed():
        eye = wait_for(lambda: ask("visit", queue="worklist"))["eyes"][0]
        with suppress(httpx.TransportError):
            for label in itertools.islice(itertools.cycle(["normal", "cataract"]), 2000):
                sent.append(eye | {"key": secrets.token_hex(8), "queue": "history", "labels": [label]})
                assert ask("grades", grader="A", grades=sent[-1:]) == {"refused": []}
                acknowledged.append(sent[-1]["key"])

    def graded():
        with open_at(tmp_path / "ocuflow-records").read() as session:
            return session.scalars(select(Grade.key).order_by(Grade.id)).all()

    with Process(command, log, offline_checkout(tmp_path / "attempts.log"), cwd=tmp_path) as server:
        wait_for(lambda: "Ctrl+C" in log.read_text() or server.process.poll(), what="the server")
        assert "cannot listen" in ocuflow("serve", model, "--port", port, cwd=tmp_path, code=1).err
        with httpx.Client(trust_env=False, timeout=60) as client, ThreadPoolExecutor(5) as pool:
            grading = pool.submit(grade_until_killed)
            posts = pool.map(post, range(400))
            wait_for(lambda: len(answered) >= 10 and (len(acknowledged) >= 5 or grading.done()))
            server.kill()
            list(posts)
            grading.result()
            assert graded()[: len(acknowledged)] == acknowledged
            assert set(answered) <= {row.name for row in recorded(open_at(tmp_path / "ocuflow-records"))}

            server.start()
            wait_for(lambda: log.read_text().count("Ctrl+C") == 2, what="the server")
            post("last")
            ask("grades", grader="A", grades=sent[-5:])  # as a browser does with those of which it has not heard
            assert graded() == [grade["key"] for grade in sent]
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert answered[-1] == "zebralast"
    assert "Imported: []" in log.read_text()
    assert "zebra" not in log.read_text()
    assert (tmp_path / "attempts.log").read_text() == ""
