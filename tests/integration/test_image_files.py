import sys

import numpy as np
import pytest
from photographs import PHOTO, SAVED
from PIL import Image
from support import shell

import ocuflow


@pytest.mark.xdist_group("trained")
def test_however_it_is_saved_a_photograph_gets_the_same_prediction(tmp_path, trained, monkeypatch):
    for name, write in SAVED.items():
        write(tmp_path / name)
    monkeypatch.chdir(trained)
    table = ocuflow.load("sample").predict(tmp_path)
    assert len(table) == len(SAVED)
    assert set(table.status) == {"ok"}
    assert np.ptp(table.probability) < 0.03


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's memory limits")
def test_the_limits_hold_under_a_memory_cap(tmp_path):
    Image.fromarray(PHOTO).resize((8900, 8900), 0).save(tmp_path / "largest.png", compress_level=1)
    Image.new("1", (30_000, 30_000)).save(tmp_path / "bomb.png")
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(600_000_000)
    (tmp_path / "largest.csv").write_text("image,label\n" + "".join(f"{i}.jpg,a\n" for i in range(200_000)))
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(300_000_000)
    (tmp_path / "try.py").write_text(
        "from pathlib import Path\n"
        "from ocuflow.data.sources.tables import read_tables\n"
        "from ocuflow.inference.preprocessing import Preprocessing\n"
        "for path in sorted(Path().glob('*.[cjp][snp][gv]')):\n"
        "    try:\n"
        "        is_table = path.suffix == '.csv'\n"
        "        print((read_tables(path, [['image']])[0] if is_table else Preprocessing('fundus', 64)(path)).shape)\n"
        "    except Exception as error:\n"
        "        print(error)\n"
    )
    assert shell("ulimit -d 2000000 && python try.py", tmp_path).out.splitlines() == [
        "more than 80,000,000 pixels",
        "huge.csv: a table may have at most 200 MB",
        "larger than 500 MB",
        "(200000, 2)",
        "(64, 64, 3)",
    ]
