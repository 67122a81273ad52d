"""However a dataset is exported again, nobody moves towards the test split and nothing seen becomes unseen."""

import random

import pandas as pd
import pytest
from exports import ENCODINGS, photos, splits_by_picture, write_export
from support import fundus, save_dicom

from ocuflow.data.identities import Identities
from ocuflow.data.ingestion import build_manifest
from ocuflow.data.settings import Layout, SplitRule
from ocuflow.data.sources import read_source
from ocuflow.data.split import RANKS

FIRST = photos(range(40))


class Clinic:
    """Takes in one export after another, and keeps the record between them."""

    def __init__(self, folder):
        self.folder = folder
        self.identities = Identities("clinic")

    def take(self, export):
        source = read_source(write_export(self.folder / "export", export), "table", Layout())
        self.ingested = build_manifest(source, "fundus", None, self.identities, self.folder / "cache")
        self.identities = self.ingested.identities
        return splits_by_picture(self.ingested.manifest, export)


@pytest.fixture
def clinic(tmp_path):
    return Clinic(tmp_path)


def respelt(export, _=None):
    return [photo.but(patient=photo.patient and photo.patient.replace("MRNZQ", "MRN-") + "x") for photo in export]


def anonymous(export, _=None):
    return [photo.but(patient="") for photo in export]


def renamed(export, rng):
    names = rng.sample([f"IMG{number:04d}.jpg" for number in range(999)], len(export))
    return [photo.but(name=name) for photo, name in zip(export, names, strict=True)]


def saved_again(export, rng):
    return [photo.but(encoding=rng.choice(list(ENCODINGS))) for photo in export]


def renumbered(export, rng):
    patients = sorted({photo.patient for photo in export})
    numbers = dict(zip(patients, rng.sample(patients, len(patients)), strict=True))
    return [photo.but(patient=numbers[photo.patient]) for photo in export]


def shuffled(export, rng):
    return rng.sample(export, len(export))


def with_a_site(export, rng):
    site = rng.choice(["north", "north clinic"])
    return [photo.but(site=site) for photo in export]


HARMLESS = [respelt, anonymous, renamed, saved_again, renumbered, shuffled, with_a_site]


def merged(export, rng):
    one, other = (photo.patient for photo in rng.sample(export, 2))
    return [photo.but(patient=other) if photo.patient == one else photo for photo in export]


def with_given_splits(export, rng):
    splits = {photo.patient or photo.picture: rng.choice(list(RANKS)) for photo in export}
    return [photo.but(split=splits[photo.patient or photo.picture]) for photo in export]


@pytest.mark.parametrize("change", HARMLESS)
def test_nobody_moves(clinic, change):
    before = clinic.take(FIRST)
    assert set(before.values()) == set(RANKS)
    assert clinic.take(change(saved_again(FIRST, random.Random(0)), random.Random(0))) == before


@pytest.mark.parametrize("seed", range(12))
def test_no_picture_ever_moves_towards_the_test_split(clinic, seed):
    rng = random.Random(seed)
    furthest = {}  # from training that each picture may still be
    learned_from = set()
    for month in range(5):
        export = photos(range(20 + 5 * month))
        if month:
            export = rng.sample(export, rng.choice([len(export), len(export) * 2 // 3]))
        for change in rng.sample([*HARMLESS, merged, with_given_splits], 4):
            export = change(export, rng)

        splits = clinic.take(export)
        ranks = {picture: RANKS[split] for picture, split in splits.items() if split}
        assert all(rank <= furthest.get(picture, rank) for picture, rank in ranks.items())
        manifest = clinic.ingested.manifest
        assert (manifest[manifest.split != ""].groupby("patient").split.nunique() == 1).all()
        assert clinic.take(export) == splits

        if not month:
            first_model = manifest.digest[manifest.split == "train"].tolist()
            learned_from = {picture for picture, split in splits.items() if split == "train"}
        seen = set(manifest.image[clinic.identities.seen(manifest.digest, first_model)])
        assert {photo.name for photo in export if photo.picture in learned_from} <= seen
        furthest |= ranks


def test_without_a_record_a_picture_is_still_its_pixels(tmp_path):
    export = anonymous(FIRST)
    commented = [photo.but(encoding="comment") for photo in export]
    assert Clinic(tmp_path / "a").take(export) == Clinic(tmp_path / "b").take(commented)


def test_a_respelt_patients_new_picture_joins_the_old_ones(clinic):
    before = clinic.take(FIRST[::2])
    after = clinic.take(respelt(FIRST))
    assert [after[picture + 1] for picture in before] == list(before.values())


def test_a_patient_whose_pictures_are_all_new_stays_put_and_seen(clinic):
    before = clinic.take(FIRST[::2])
    trained_on = clinic.ingested.manifest.query("split == 'train'").digest.tolist()
    clinic.take(respelt(FIRST[::2]))
    after = clinic.take(respelt(FIRST[1::2]))
    assert list(after.values()) == list(before.values())
    manifest = clinic.ingested.manifest
    assert clinic.identities.seen(manifest.digest, trained_on).tolist() == (manifest.split == "train").tolist()


@pytest.mark.parametrize("withdrawn", [{"label": "-"}, {"patient": ""}])
def test_a_copy_of_a_picture_that_is_now_left_out_keeps_its_split(clinic, withdrawn):
    before = clinic.take(FIRST)
    originals = FIRST[:40]
    copies = [photo.but(name=f"x{photo.name}", patient=f"x{photo.patient}", encoding="png") for photo in originals]
    export = [photo.but(**withdrawn) for photo in originals] + copies + FIRST[40:]
    assert clinic.take(export) == before


def test_given_validation_patients_move_none_of_the_earlier_ones(clinic):
    export = [photo.but(split="train" if photo.picture < 60 else "test") for photo in FIRST]
    before = clinic.take(export)
    after = clinic.take(export + [photo.but(split="val") for photo in photos(range(40, 50))])
    assert "val" in before.values()
    assert after == before | dict.fromkeys(range(80, 100), "val")


def test_a_table_may_move_a_patient_into_training_but_never_out(clinic):
    def export(test):
        return [photo.but(split="test" if photo.picture in test else "train") for photo in FIRST]

    before = clinic.take(export(range(20)))
    after = clinic.take(export(range(20, 40)))
    assert {after[picture] for picture in range(20)} == {"train"}
    assert {after[picture] for picture in range(20, 40)} == {""}
    assert all(after[picture] == before[picture] for picture in range(40, 80))


def test_a_new_seed_splits_afresh_and_the_old_one_restores(clinic, tmp_path):
    first = clinic.take(FIRST)
    clinic.identities = Identities("clinic", SplitRule(seed=1), clinic.identities.rows)
    assert clinic.take(respelt(FIRST)) != first
    clinic.identities = Identities("clinic", SplitRule(), clinic.identities.rows)
    assert clinic.take(respelt(FIRST)) == first


def test_another_dataset_knows_the_pictures_but_not_the_numbers(clinic):
    before = clinic.take(FIRST)
    everything = clinic.ingested.manifest.digest.tolist()
    clinic.identities = Identities("elsewhere", rows=clinic.identities.rows)
    copies = [photo.but(encoding="compressed") for photo in respelt(FIRST[:20:2])]
    strangers = [photo.but(picture=photo.picture + 500, name=f"new{photo.name}") for photo in FIRST[20:]]
    after = clinic.take(copies + strangers)
    assert all(after[photo.picture] == before[photo.picture] for photo in copies)
    manifest = clinic.ingested.manifest
    assert set(manifest.image[clinic.identities.seen(manifest.digest, everything)]) == {photo.name for photo in copies}


def test_one_number_at_two_sites_is_two_patients(clinic):
    north = [photo.but(site="north", split="train") for photo in FIRST]
    south = [p.but(site="south", split="test", picture=p.picture + 500, name=f"s{p.name}") for p in FIRST[:20]]
    assert "" not in clinic.take(north + south).values()
    assert clinic.ingested.manifest.patient.nunique() == clinic.ingested.manifest.group.nunique() == 50


def test_the_record_names_nobody(clinic):
    clinic.take(FIRST)
    text = clinic.identities.rows.drop(columns="descriptor").to_csv().casefold()
    assert "mrn" not in text
    assert "img" not in text


def test_dicom_headers_outrank_numbered_names(tmp_path):
    for number in range(60):
        eye = ["OS", "OD"][number % 2]
        path = tmp_path / ["normal", "sick"][number // 2 % 2] / f"{number:05d}_{eye}.dcm"
        save_dicom(path, fundus(number), PatientID=f"P{number // 2 % 15}", IssuerOfPatientID=f"site {number // 30}")
    manifest = build_manifest(read_source(tmp_path, "folder", Layout()), "fundus").manifest
    patients = manifest.groupby("patient").agg({"split": "nunique", "eye": "nunique"})
    pd.testing.assert_frame_equal(patients.reset_index(drop=True), pd.DataFrame({"split": [1] * 30, "eye": 2}))
