"""A dataset's section of params.yaml."""

import codecs
import re
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from pydantic import Field, field_validator, model_validator

from ocuflow.core.schema import Section
from ocuflow.core.task_spec import Kind

if TYPE_CHECKING:
    from ocuflow.inference.preprocessing import Preprocessing

Format: TypeAlias = Literal["odir", "folder", "table", "medmnist", "lag"]
Modality: TypeAlias = Literal["fundus", "oct"]


class Layout(Section):
    """Where a source keeps what. Column names apply to the `table` format."""

    file: str | None = Field(None, description="The table or archive to read, where the folder has several.")
    tables: tuple[str, ...] = Field((), description="Several tables to read together, separated by commas.")
    encoding: str | None = Field(None, description="The tables' encoding, if it is not UTF-8, UTF-16 or cp1252.")
    image_folder: str | None = Field(None, description="The folder of images to use, where there are several.")
    image: str | None = Field(None, description="Column of image names or paths.")
    labels: tuple[str, ...] = Field((), description="Columns of labels, separated by commas.")
    patient: str | None = Field(None, description="Column of patient identifiers.")
    patient_pattern: str | None = Field(None, description="Regular expression whose group is the patient in a path.")
    eye: str | None = Field(None, description="Column of left or right.")
    age: str | None = Field(None, description="Column of ages in years.")
    sex: str | None = Field(None, description="Column of sexes.")
    site: str | None = Field(None, description="Column of clinics, each of which numbers its own patients.")
    split: str | None = Field(None, description="Column of train, val or test.")
    kind: Kind | None = Field(None, description="binary, multiclass, ordinal or multilabel; by default, as found.")
    order: tuple[str, ...] = Field((), description="The grades of an ordinal label, mildest first, with commas.")
    healthy: tuple[str, ...] = Field((), description="The label of healthy eyes, or - if there is none.")
    unknown: tuple[str, ...] = Field((), description="Labels that mean 'not graded', as CODE or COLUMN=CODE.")
    rename: tuple[str, ...] = Field((), description="Labels to respell or join, as OLD=NEW, with commas.")

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            return encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError(f"expected a name such as gbk, cp1251 or shift_jis, found {encoding!r}") from None

    @field_validator("rename")
    @classmethod
    def _are_pairs(cls, pairs: tuple[str, ...]) -> tuple[str, ...]:
        for pair in pairs:
            if "=" not in pair:
                raise ValueError(f"expected OLD=NEW, found {pair!r}")
        return pairs

    @field_validator("patient_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError(r"expected a group around the patient, as in '^(\d+)_'")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern


class SplitRule(Section):
    val: float = Field(0.15, gt=0, lt=1)
    test: float = Field(0.15, gt=0, lt=1)
    seed: int = 0

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError(f"val and test must add up to less than 1, found {self.val + self.test:g}")
        return self


class Limits(Section):
    max_bad_share: float = Field(0.05, ge=0, le=1)  # of the images found
    max_missing_share: float = Field(0.5, ge=0, le=1)  # of the images listed


class Preprocess(Section):
    size: int = Field(224, ge=16, le=2048)
    clahe: bool = False


class Origin(Section):
    """Where the retraining flow looks for new data."""

    path: str  # a folder, or s3://bucket/prefix
    endpoint_url: str | None = None


class Definition(Section):
    """A label that is made from others. Each term is a label, or a grade followed by "or worse"."""

    any_of: tuple[str, ...] = ()
    maybe: tuple[str, ...] = ()  # these leave it unknown, unless one of `any_of` is there too
    none_of: tuple[str, ...] = ()

    @field_validator("any_of", "maybe", "none_of", mode="before")
    @classmethod
    def _one_term_is_a_list(cls, terms: Any) -> Any:
        return [terms] if isinstance(terms, str) else terms

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.any_of and (self.maybe or not self.none_of):
            raise ValueError("expected a label, a list of labels, `any_of` with or without `maybe`, or `none_of`")
        return self

    @property
    def terms(self) -> tuple[str, ...]:
        return (*self.any_of, *self.maybe, *self.none_of)


class Dataset(Section):
    format: Format
    path: str
    modality: Modality
    origin: Origin | None = None
    layout: Layout = Layout()
    split: SplitRule = SplitRule()
    limits: Limits = Limits()
    preprocess: Preprocess = Preprocess()
    derived: dict[str, Definition] = {}  # further labels, by name

    @field_validator("derived", mode="before")
    @classmethod
    def _terms_alone_are_a_union(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: terms if isinstance(terms, dict) else {"any_of": terms or ()} for name, terms in given.items()}

    @field_validator("derived")
    @classmethod
    def _are_labels(cls, definitions: dict[str, Definition]) -> dict[str, Definition]:
        for name in definitions:
            if not name.strip() or ";" in name:
                raise ValueError(f"expected a name without a semicolon, found {name!r}")
        return definitions

    @property
    def preprocessing(self) -> "Preprocessing":
        from ocuflow.inference.preprocessing import Preprocessing  # OpenCV is slow to import

        return Preprocessing(self.modality, self.preprocess.size, self.preprocess.clahe)
