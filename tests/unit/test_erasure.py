"""An export loses all of one patient, and nothing of anybody else, however its tables are laid out."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from feedback import contents_below, holders
from support import fundus, oct_scan, save

from ocuflow.core.errors import OcuflowError
from ocuflow.data.erasure import plan_erasure, read_roster
from ocuflow.data.erasure.mentions import Mentions
from ocuflow.data.identities import no_rows
from ocuflow.data.settings import Layout
from ocuflow.data.sources import read_source
from ocuflow.pipeline.forgetting.sightings import Query, find_sightings


def export(root, *images):
    for seed, image in enumerate(images):
        save(root / image, fundus(seed)[::2, ::2])
    return root


def erased(root, patient, format="table", modality="fundus", target="view", **layout):
    """Return the export's folder without a patient, and what it then says."""
    source = read_source(root, format, Layout(**layout))
    roster = read_roster(source, format, Layout(**layout), modality, None)
    is_theirs = (roster.images.patient == patient) | (roster.images.image == patient)
    view = root.parent / target
    return view, plan_erasure(roster, set(roster.images.image[is_theirs])).write_view(view).manifest


@pytest.fixture
def root(tmp_path):
    return tmp_path / "export"


@pytest.mark.parametrize(
    ("separator", "encoding", "newline"), [(",", "utf-8-sig", "\r\n"), (";", "cp1252", "\n"), ("\t", "utf-16", "\r\n")]
)
def test_other_rows_of_a_text_table_keep_their_bytes(root, separator, encoding, newline):
    export(root, "7.jpg", "17.jpg", "70.jpg", "3.jpg")
    rows = [
        ["Dépistage"],
        [],
        ["image", "patient", "age", "label", "note"],
        ["17", "17", "7", "normal", '"two\nlines, été"'],
        ["7", "007", "17", "cataract", '"theirs;\ntoo"'],
        ["70", "70", "7", "cataract", ""],
        ["absent.jpg", "7", "17", "normal", ""],
        ["3", "3", "70", "normal", "7"],
    ]
    lines = [separator.join(row) + newline for row in rows]
    (root / "labels.csv").write_bytes("".join(lines).encode(encoding))
    view, manifest = erased(root, "007")
    assert (view / "labels.csv").read_bytes() == "".join(lines[:4] + lines[5:6] + lines[7:]).encode(encoding)
    assert sorted(path.name for path in view.iterdir()) == ["17.jpg", "3.jpg", "70.jpg", "labels.csv"]
    assert len(manifest) == 3


def test_a_namesake_at_another_site_stays(root):
    export(root, "north/17.jpg", "south/17.jpg", "south/18.jpg", "masks/exudates/north/17.png")
    export(root, "masks/exudates/south/17.png")
    header = "image,patient,site,label\n"
    others = "south/17.jpg,17,south,normal\nsouth/18.jpg,18,south,exudates\nsouth/gone.jpg,17,south,normal\n"
    (root / "labels.csv").write_text(
        header + "north/17.jpg,17,North,exudates\nnorth/lost.jpg,17,north,normal\n" + others
    )
    boxes = ["image,finding,left,top,right,bottom\n", "north/17,exudates,1,1,9,9\n", "south/17,exudates,1,1,9,9\n"]
    (root / "boxes.csv").write_text("".join(boxes))
    view, _ = erased(root, "north/17")
    assert (view / "labels.csv").read_text() == header + others
    assert (view / "boxes.csv").read_text() == boxes[0] + boxes[2]
    assert [str(path.relative_to(view)) for path in sorted(view.rglob("17.*"))] == [
        "masks/exudates/south/17.png",
        "south/17.jpg",
    ]


@pytest.mark.parametrize("name", ["labels.xlsx", "labels.xls"])
def test_a_workbook_keeps_nothing_of_them_in_any_sheet(root, name):
    export(root, "MRNZQ1_L.jpg", "MRNZQ1_R.jpg", "MRNZQ11_L.jpg", "MRNZQ11_R.jpg", "MRNZQ2_L.jpg", "MRNZQ2_R.jpg")
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["patient", "site", "left image", "right image", "left label", "right label", "note"])
    for patient in "MRNZQ1", "MRNZQ11", "MRNZQ2":
        sheet.append([patient, "north", f"{patient}_L.jpg", f"{patient}_R.jpg", "normal", "cataract", "=1+1"])
    sheet.merge_cells("B2:B4")
    sheet["G3"].data_type = "s"
    sheet["A2"].comment = openpyxl.comments.Comment("ZQ private remark", "")
    hidden = book.create_sheet("Contacts")
    hidden.sheet_state = "hidden"
    for row in ["who", "street"], ["MRNZQ1", "ZQ private road"], ["MRNZQ11", "Other road"]:
        hidden.append(row)
    book.save(root / name)

    view, manifest = erased(root, "MRNZQ1")
    assert set(zip(manifest.patient, manifest.site, strict=True)) == {("MRNZQ11", "north"), ("MRNZQ2", "north")}
    assert not holders({"name": b"MRNZQ1<", "file": b"MRNZQ1_", "text": b"ZQ private"}, contents_below(view))
    with (view / name).open("rb") as file:
        written = openpyxl.load_workbook(file)
    assert list(written["Contacts"].values) == [("who", "street"), ("MRNZQ11", "Other road")]
    assert (written.active["G2"].value, written.active["G2"].data_type) == ("=1+1", "s")
    assert (erased(root, "MRNZQ1", target="again")[0] / name).read_bytes() == (view / name).read_bytes()


def test_both_of_odirs_tables_and_every_rendition_lose_them(root):
    names = [f"{patient}_{eye}.jpg" for patient in (7, 17) for eye in ("left", "right")]
    export(root / "Training Images", *names)
    export(root / "preprocessed_images", *names)
    header = "ID,Patient Age,Left-Fundus,Right-Fundus,Left-Diagnostic Keywords,Right-Diagnostic Keywords\n"
    rows = {number: f"{number},7,{number}_left.jpg,{number}_right.jpg,cataract,normal fundus\n" for number in (7, 17)}
    (root / "data.csv").write_text(header + rows[7] + rows[17])
    (root / "full_df.csv").write_text(header + 2 * rows[7] + 2 * rows[17])
    view, _ = erased(root, "7", "odir")
    assert (view / "data.csv").read_text() == header + rows[17]
    assert (view / "full_df.csv").read_text() == header + 2 * rows[17]
    assert sorted(path.name for path in view.rglob("*.jpg")) == sorted(2 * names[2:])


def test_a_table_that_cannot_be_read_counts_among_the_files_that_were_not_searched(root):
    export(root, "normal/7_left.jpg", "cataract/17_left.jpg")
    roster = read_roster(read_source(root, "folder", Layout()), "folder", Layout(), "fundus", None)
    (root / "contacts.xlsx").write_bytes(b"PK\x03\x04 cut short")
    (root / "visits.csv").write_text("patient,day\n7,Monday\n17,Friday\n")
    erasure = plan_erasure(roster, {"normal/7_left.jpg"})
    assert (erasure.unread, erasure.rows) == (1, {"visits.csv": {"visits.csv, row 2"}})


def test_a_patient_without_a_site_does_not_join_namesakes_at_two_sites(root):
    export(root, "a.jpg", "b.jpg")
    (root / "labels.csv").write_text("image,patient,label\na.jpg,7,normal\nb.jpg,17,cataract\n")
    rosters = {"clinic": read_roster(read_source(root, "table", Layout()), "table", Layout(), "fundus", None)}
    served = pd.DataFrame({"dataset": "clinic", "patient": "7", "site": ["north", "south"], "digest": ["n", "s"]})

    def theirs(served, site=None):
        found = find_sightings(Query("7", site=site), rosters, served, no_rows())
        return set((found.image + found.site)[found.is_theirs])

    assert theirs(served[:1]) == {"a.jpg", "north"}
    assert theirs(served, "north") == {"north"}
    assert theirs(served, "-") == {"a.jpg"}
    with pytest.raises(OcuflowError, match="several patients"):
        theirs(served)


def test_an_archive_loses_one_image_with_its_label(root):
    root.mkdir()
    arrays = {}
    for start, split in enumerate(["train", "val", "test"]):
        arrays[f"{split}_images"] = np.stack([oct_scan(4 * start + row, size=(64, 64)) for row in range(4)])
        arrays[f"{split}_labels"] = np.arange(4)[:, None]
    np.savez(root / "scans.npz", **arrays)
    view, _ = erased(root, "scans.npz#val_images/000001", "medmnist", "oct")
    with np.load(view / "scans.npz") as written:
        for name, array in arrays.items():
            assert np.array_equal(written[name], array[[0, 2, 3]] if name.startswith("val") else array)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("  images/7_left.jpg: unreadable", True),
        ("7_left.jpg is patient 8", True),
        ("x.jpg is patient 007 with cataract", True),
        ("images/17_left.jpg: unreadable", False),
        ("7 images, patient 70", False),
    ],
)
def test_a_line_of_a_log_names_them_only_by_a_whole_name(line, expected):
    assert Mentions(frozenset({"7_left.jpg"}), frozenset({"7"})).are_in(line) == expected
