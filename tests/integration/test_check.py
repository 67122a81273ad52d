"""`ocuflow data check`: validation and the audit."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance
from support import fundus, oct_scan, ocuflow, read_csv, save, save_dicom

from ocuflow.data.audit import shortcuts
from ocuflow.data.ingestion import build_manifest
from ocuflow.data.sample import generate
from ocuflow.data.settings import Layout
from ocuflow.data.sources import read_source
from ocuflow.data.store import open_stores, store_version, update_store
from ocuflow.inference.preprocessing import Preprocessing


@pytest.fixture
def data(tmp_path):
    generate(tmp_path / "data", patients=60)
    return tmp_path / "data"


def check(data, *options, code=0):
    result = ocuflow("data", "check", data, "--format", "table", "--out", data.parent / "m.csv", *options, code=code)
    return result, read_csv(data.parent / "m.csv").set_index("image", drop=False)


def add_row(data, image, labels, patient):
    with (data / "labels.csv").open("a") as table:
        table.write(f"{image},{labels},left,{patient},50,male\n")


def test_a_few_bad_images_are_left_out_counted_and_named(data):
    images = sorted((data / "images").iterdir())
    images[0].write_bytes(images[0].read_bytes()[:2500])
    images[1].write_bytes(b"")
    save(images[2], np.zeros((99, 99, 3), np.uint8))
    save(images[3], oct_scan(0))
    images[4].unlink()
    save(data / "images" / "stray.png", fundus(0))
    result, manifest = check(data)
    assert list(manifest.columns[:5]) == ["image", "patient", "split", "labels", "status"]
    expected = [
        "unreadable: truncated",
        "unreadable: empty file",
        "ungradable: blank",
        "ungradable: not a fundus",
        "missing",
    ]
    assert all(map(str.startswith, manifest.status, expected))
    assert set(manifest.status[5:]) == {"ok"}
    assert "Left out: 1 missing, 2 ungradable, 2 unreadable." in result.out
    assert all(name in result.err for name in [*(image.name for image in images[:5]), "stray.png"])
    assert "S000" not in result.out  # which flows pass on


def test_too_many_bad_images_stop_everything(data):
    for image in sorted((data / "images").iterdir())[:10]:
        image.write_bytes(b"")
    assert (
        "expected at most 5% bad images (--max-bad-share), found 10 of 120, 10 unreadable" in check(data, code=1)[0].out
    )
    check(data, "--max-bad-share", "0.1")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(labels="normal"), "two or more classes in the train split, found 1"),
        (lambda table: table.assign(patient="S00001"), "images in the val split, found 0"),
    ],
)
def test_an_empty_or_one_class_split_stops_everything(data, change, message):
    table = read_csv(data / "labels.csv")
    change(table).to_csv(data / "labels.csv", index=False)
    result = ocuflow("data", "check", data, "--format", "table", "--kind", "multilabel", code=1)
    assert f"Failed: expected {message}" in result.out


def test_edited_copies_never_cross_splits_and_conflicts_are_flagged(data):
    originals = sorted((data / "images").iterdir())[::2][:24]
    edits = [
        lambda image: image,
        lambda image: image.resize((140, 140)),
        lambda image: ImageEnhance.Brightness(image).enhance(1.25),
        lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        lambda image: image.transpose(Image.Transpose.FLIP_TOP_BOTTOM),
        lambda image: image.resize((240, 180)),
    ]
    for number, original in enumerate(originals):
        save(data / f"copy{number}.jpg", edits[number % len(edits)](Image.open(original)), quality=70)
        add_row(data, f"copy{number}.jpg", "exudates;haemorrhage", f"new{number}")
    result, manifest = check(data, "--report", data.parent / "audit.html")
    assert "Copies: 24 pairs, 24 of them between patients" in result.out
    assert "but is labelled" in result.err
    assert manifest.status.str.startswith("would leak").any()
    for number, original in enumerate(originals):
        assert len({manifest.split[f"copy{number}.jpg"], manifest.split[f"images/{original.name}"]} - {""}) <= 1
    assert (data.parent / "audit.html").read_text().count("data:image/jpeg") >= 48


def test_users_text_stays_text(data):
    name = "=cmd<img src=x onerror=alert(1)>[red].jpg"
    (data / name).write_bytes(b"")
    add_row(data, name, "<b>x</b>", "@SUM(1)")
    result, manifest = check(data, "--report", data.parent / "audit.html")
    assert manifest.patient[f"'{name}"] == "'@SUM(1)"
    assert name in result.err
    page = (data.parent / "audit.html").read_text()
    assert "&lt;img src=x" in page
    assert "<img src=x" not in page
    assert "<b>x" not in page


@pytest.mark.parametrize("option", ["--out", "--report"])
def test_no_output_replaces_the_labels_or_another_file(data, option):
    (data / "notes.csv").write_text("mine")
    for path in data / "labels.csv", data / "notes.csv":
        before = path.read_bytes()
        ocuflow("data", "check", data, "--format", "table", option, path, code=1)
        assert path.read_bytes() == before
    for _ in range(2):
        ocuflow("data", "check", data, "--format", "table", option, data.parent / "own")


def test_what_was_understood_is_printed(data):
    result, _ = check(data)
    assert "Patients: 60 from the table." in result.out
    assert "Eyes: 60 left, 60 right." in result.out
    assert "labels.csv" in result.out


def test_dicom_gives_its_patient_and_eye(tmp_path):
    for number, label in enumerate(["normal", "sick"]):
        save_dicom(
            tmp_path / label / "IM1", fundus(number), PatientID="0042", ImageLaterality="LR"[number], PatientAge="061Y"
        )
    manifest = build_manifest(read_source(tmp_path, "folder", Layout()), "fundus").manifest
    assert manifest[["patient", "eye", "age"]].to_numpy().tolist() == [["0042", "left", "61"], ["0042", "right", "61"]]


def test_labels_that_the_camera_predicts_are_reported():
    rng = np.random.default_rng(0)
    sick = rng.random(400) < 0.3
    manifest = pd.DataFrame(
        {
            "group": np.arange(400).astype(str),
            "width": np.where(sick ^ (rng.random(400) < 0.1), "800", "600"),
            "site": rng.choice(["a", "b"], 400),
            "camera": np.arange(400).astype(str),  # a value per image predicts nothing about others
        }
    )
    attributes = {"image size": manifest.width, "site": manifest.site, "camera": manifest.camera}
    assert shortcuts(attributes, pd.DataFrame({"sick": sick.astype(int)}), manifest.group) == {
        "image size": {"sick": pytest.approx(0.9, abs=0.05)}
    }


def test_only_new_and_changed_images_are_decoded_and_the_result_is_the_same(data, tmp_path):
    def ingested(cache):
        return build_manifest(read_source(data, "table", Layout()), "fundus", cache=cache)

    cache = tmp_path / "cache"
    assert ingested(cache).decoded == 120
    first, second = sorted((data / "images").iterdir())[:2]
    save(data / "a copy.png", Image.open(first).resize((150, 150)))
    add_row(data, "a copy.png", "normal", "new")
    save(second, fundus(5))
    again, fresh = ingested(cache), ingested(None)
    assert (again.decoded, ingested(cache).decoded, len(again.copies)) == (2, 0, 1)
    pd.testing.assert_frame_equal(again.manifest, fresh.manifest)
    assert np.array_equal(ingested(cache).copies, fresh.copies)


def test_the_store_grows_by_new_images_only_and_forgets_removed_ones(tmp_path):
    small, prepared = Preprocessing("fundus", 32), []

    def update(digests, preprocessing=small):
        prepared.clear()
        update_store(tmp_path, preprocessing, digests, lambda d: prepared.append(d) or preprocessing(fundus(int(d))))
        stored = open_stores([tmp_path], store_version(preprocessing), digests)
        assert all(np.array_equal(stored[i], preprocessing(fundus(int(d)))) for i, d in enumerate(digests))
        assert sum(len(np.load(path)) for path in tmp_path.iterdir()) == len(digests)
        return sorted(prepared)

    assert update(["3", "1", "2"]) == ["1", "2", "3"]
    [shard] = tmp_path.iterdir()
    (tmp_path / ".killed.npy.partial").write_bytes(b"half")
    assert update(["4", "3", "1", "2"]) == ["4"]
    assert shard.exists()
    assert update(["4", "2"]) == []
    assert update(["4", "2"], Preprocessing("fundus", 32, clahe=True)) == ["2", "4"]
