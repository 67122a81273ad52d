"""What a package keeps of its training images: enough to know a copy, and too little to see them."""

import hashlib
import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import fundus, make_predictions, oct_scan

from ocuflow.data.duplicates import QUARTER, THUMBNAIL_SIDE, describe
from ocuflow.data.identities import Identities
from ocuflow.data.sketches import find_copies, sketches_of
from ocuflow.inference.package import InvalidPackage
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.inference.refusal import SIDE
from ocuflow.packaging.seen_images import FILE, SeenImages, seen_sketches

TEST = make_predictions([1, 0], [0.9, 0.1], digest=["t1", "t2"])


def record_of(pictures, modality="fundus"):
    frame = Preprocessing(modality, SIDE).frame
    descriptors = [describe(frame(picture), modality) for picture in pictures.values()]
    return pd.DataFrame({"digest": list(pictures), "descriptor": descriptors})


def edited(pixels):
    image = Image.fromarray(pixels)
    file = io.BytesIO()
    image.resize((image.width * 3 // 4, image.height * 3 // 4)).save(file, "JPEG", quality=70)
    return file.getvalue()


@pytest.mark.parametrize(("modality", "draw"), [("fundus", fundus), ("oct", oct_scan)])
def test_a_sketch_knows_an_edited_copy_and_no_other_picture(modality, draw):
    originals = record_of({f"original {seed}": draw(seed) for seed in range(20)}, modality)
    sketches = sketches_of(originals, originals.digest)
    new = record_of({str(seed): edited(draw(seed)) for seed in range(10, 40)}, modality)
    assert find_copies(new, new.digest, sketches.values()) == [str(seed) for seed in range(10, 20)]
    mirrored = record_of({"mirrored": np.fliplr(draw(0)).copy()}, modality)
    assert find_copies(mirrored, mirrored.digest, sketches.values()) == ["mirrored"]
    assert {len(sketch) for sketch in sketches.values()} == {72}


def test_the_sketch_of_a_descriptor_never_changes():
    signature = np.sin(np.arange(4 * QUARTER) ** 2).astype(np.float16)
    thumbnail = (np.arange(3 * THUMBNAIL_SIDE**2) * 7 % 256).astype(np.uint8)
    record = pd.DataFrame({"digest": ["a"], "descriptor": [signature.tobytes() + thumbnail.tobytes()]})
    assert hashlib.sha256(sketches_of(record, ["a"])["a"]).hexdigest()[:16] == "24ee28b39b749ca7"


def test_sketches_carry_over_to_a_package_that_sees_more(tmp_path):
    sketches = sketches_of(record_of({"a": fundus(0), "b": fundus(1)}), ["a", "b", "gone"])
    SeenImages.from_test({"a": sketches["a"], "gone": b""}, TEST).write(tmp_path)
    SeenImages.read(tmp_path).with_seen({"a": b"", "b": sketches["b"]}).write(tmp_path)
    assert seen_sketches(tmp_path) == sketches


def test_a_partners_model_has_seen_the_patient_of_a_copy():
    theirs = record_of({"theirs": fundus(0)})
    seen = SeenImages.from_test(sketches_of(theirs, theirs.digest), TEST)
    ours = record_of({"copy": edited(fundus(0)), "fellow": fundus(1), "stranger": fundus(2)})
    ours = ours.assign(group=["1", "1", "2"], picture=ours.digest, scope="", given="", split="test", used=True)
    ours = ours.assign(person=ours.group, patient=ours.group, identifier=ours.group)
    assert seen.seen_patients(ours, Identities("ours").extended(ours), None).tolist() == [True, True, False]


@pytest.mark.parametrize(
    "change",
    [
        {"seen": np.arange(2)},
        {"seen": np.array([b"\xff"])},
        {"seen": np.array([{}], object)},
        {"sketches": np.zeros((1, 3), np.uint8)},
        {"probabilities": np.zeros(5)},
        {"unheard_of": np.zeros(1)},
        None,
    ],
)
def test_a_damaged_account_is_named(tmp_path, change):
    np.savez(tmp_path / FILE, **vars(SeenImages.from_test({"a": b""}, TEST)) | (change or {}))
    if change is None:
        (tmp_path / FILE).write_bytes((tmp_path / FILE).read_bytes()[:200])
    with pytest.raises(InvalidPackage, match=FILE):
        SeenImages.read(tmp_path)
