import re
import shutil
import textwrap

import pytest

from ocuflow.core.behaviour import Source, behaviour
from ocuflow.core.storage import PACKAGE

SHOP = {
    "__init__.py": "",
    "main.py": '''
        """Prices."""
        from typing import TYPE_CHECKING
        from shop import taxes
        from shop.pages import render
        from shop.parts import Layer, Settings

        if TYPE_CHECKING:
            from shop.parts import Basket

        def run(basket: "Basket", settings: Settings) -> str:
            """Return a bill."""
            from shop.rounding import cents

            total = cents(basket.total() * taxes.RATE)  # with tax
            return render("bill.html", f"{total:>{settings.layout.width}} EUR", Layer())

        def other():
            return 1
    ''',
    "taxes.py": "RATE = 1.2\nUNUSED = 5\n",
    "rounding.py": "from math import floor\ndef cents(value):\n    return floor(value * 100)\n",
    "pages.py": "FILTERS = {}\nFILTERS['upper'] = str.upper\ndef render(*values):\n    return FILTERS, values\n",
    "parts.py": """
        from pydantic import BaseModel, model_validator
        from torch import nn

        class Basket:
            def total(self):
                return 10
            def weight(self):
                return 20
            def owner(self):
                return 30
            def __len__(self):
                return 40

        class Layer(nn.Module):
            def forward(self):
                return 50

        class Layout(BaseModel):
            width: int = 60

        class Alarm(BaseModel):
            level: int = 70

        class Settings(BaseModel):
            layout: Layout = Layout()
            alarm: Alarm = Alarm()

            @model_validator(mode="after")
            def _check(self):
                assert self.alarm.level < 80
                return self

            @model_validator(mode="before")
            def _fill(cls, given):
                return given or 90
    """,
    "templates/bill.html": '{% extends "base.html" %}{{ basket.owner() }}',
    "templates/base.html": "<main>",
    "templates/letter.html": "<p>",
}


@pytest.fixture
def shop(tmp_path):
    for name, text in SHOP.items():
        path = tmp_path / "shop" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text))
    return tmp_path / "shop"


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def of_shop(folder):
    return Source(folder).behaviour("shop.main:run")


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("main.py", " EUR", " USD"),
        ("taxes.py", "1.2", "1.25"),
        ("rounding.py", "100", "10"),
        ("rounding.py", "from math import floor", "from math import ceil as floor"),
        ("pages.py", "str.upper", "str.lower"),
        ("parts.py", "10", "11"),
        ("parts.py", "30", "31"),  # only the template calls it
        ("parts.py", "40", "41"),
        ("parts.py", "50", "51"),
        ("parts.py", "60", "61"),
        ("parts.py", "width: int", "width: float"),
        ("parts.py", "90", "91"),
        ("templates/bill.html", "{{", "Dear {{"),
        ("templates/base.html", "main", "body"),
    ],
)
def test_a_change_to_what_is_used_changes_the_fingerprint(shop, file, old, new):
    before = of_shop(shop)
    edit(shop / file, old, new)
    assert of_shop(shop) != before


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("main.py", "Prices.", "Bills."),
        ("main.py", "Return a bill.", "Return the bill."),
        ("main.py", "# with tax", ""),
        ("main.py", '"bill.html", ', "\n        'bill.html',\n"),
        ("main.py", " -> str", ""),
        ("main.py", "return 1", "return 2"),
        ("taxes.py", "5", "6"),
        ("rounding.py", "(value)", "(value: float)"),
        ("parts.py", "20", "21"),
        ("parts.py", "70", "71"),
        ("parts.py", "80", "81"),
        ("templates/letter.html", "p", "div"),
    ],
)
def test_any_other_change_does_not(shop, file, old, new):
    before = of_shop(shop)
    edit(shop / file, old, new)
    assert of_shop(shop) == before


def test_a_definition_may_move_to_another_file(shop):
    before = of_shop(shop)
    (shop / "money").mkdir()
    (shop / "money" / "__init__.py").write_text("from .exact import cents\n")
    (shop / "rounding.py").rename(shop / "money" / "exact.py")
    edit(shop / "main.py", "shop.rounding", "shop.money")
    assert of_shop(shop) == before


def test_namesakes_that_swap_their_values_are_noticed(shop):
    edit(shop / "rounding.py", "100)\n", "RATE)\nRATE = 100\n")
    before = of_shop(shop)
    edit(shop / "rounding.py", "RATE = 100", "RATE = 1.2")
    edit(shop / "taxes.py", "RATE = 1.2", "RATE = 100")
    assert of_shop(shop) != before


def test_the_fingerprint_is_the_same_on_every_machine_and_python(shop):
    """If this value changes, everybody's models train again."""
    assert of_shop(shop) == "c30c85f9e07b608e"


def test_a_target_is_a_function_or_its_name_and_must_exist():
    assert behaviour(Source.module) == behaviour("ocuflow.core.behaviour:Source.module") != behaviour(Source)
    for name in "ocuflow.core.behaviour:lost", "ocuflow.core.behaviour:Source.lost", "ocuflow.lost":
        with pytest.raises(LookupError, match="lost"):
            behaviour(name)


STAGES = ("validate", "preprocess", "train", "promote", "report")


def of_stages(folder):
    source = Source(folder)
    return {stage: source.behaviour(f"ocuflow.pipeline.stages.{stage}:run") for stage in STAGES}


@pytest.fixture(scope="module")
def unchanged():
    return of_stages(PACKAGE)


def change_every_function(paths):
    for path in paths:
        path.write_text(re.sub(r"^( +)return\b", r"\1assert 1\n\1return", path.read_text(), flags=re.MULTILINE))


def change_comments(paths):
    for path in paths:
        path.write_text(re.sub(r'^( *)"""(?=\w)', r'\1# A comment.\n\1"""Note. ', path.read_text(), flags=re.MULTILINE))


def change_text(paths):
    for path in paths:
        path.write_text(path.read_text() + "<hr>")


@pytest.mark.parametrize(
    ("change", "files", "changed", "same"),
    [
        (change_comments, "training/*.py", (), STAGES),
        (change_every_function, "evaluation/metrics.py", ["train"], ["validate", "preprocess"]),
        (change_every_function, "evaluation/gate*.py", ["promote"], ["validate", "preprocess", "train"]),
        (change_every_function, "reporting/*.py", ["report"], ["preprocess", "train"]),
        (change_every_function, "reporting/figures.py", [], ["validate", "preprocess", "train"]),
        (change_text, "reporting/templates/report.html", ["report"], ["validate", "preprocess", "train"]),
        (change_text, "reporting/templates/audit.html", ["validate"], ["preprocess", "train"]),
        (change_every_function, "inference/decoding/dicom.py", ["validate", "preprocess"], []),
    ],
)
def test_a_change_to_ocuflow_reaches_the_stages_that_use_it(tmp_path, unchanged, change, files, changed, same):
    copy = shutil.copytree(PACKAGE, tmp_path / "ocuflow", ignore=shutil.ignore_patterns("__pycache__"))
    paths = list(copy.glob(files))
    before = [path.read_text() for path in paths]
    change(paths)
    assert [path.read_text() for path in paths] != before

    different = {stage for stage, value in of_stages(copy).items() if value != unchanged[stage]}
    assert different.issuperset(changed)
    assert different.isdisjoint(same)
