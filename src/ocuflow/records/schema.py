"""The tables. A change here needs a migration in `migrations/versions`."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
from sqlalchemy import JSON, DateTime, Dialect, ForeignKey, Index, LargeBinary, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship
from sqlalchemy.types import TypeDecorator

from ocuflow.core.task_spec import TaskSpec

# A migration can change a constraint only if it has the same name in every database.
CONSTRAINT_NAMES = {
    "pk": "pk_%(table_name)s",
    "fk": "fk_%(table_name)s_%(column_0_name)s",
    "uq": "uq_%(table_name)s_%(column_0_name)s",
    "ix": "ix_%(table_name)s_%(column_0_name)s",
}
NEVER_REUSE_IDS = {"sqlite_autoincrement": True}  # a page that is still open may name a row that has been deleted


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """A time that comes back in UTC from every database."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Vector(TypeDecorator[np.ndarray]):
    """An array of float32, stored as its bytes."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: np.ndarray | None, dialect: Dialect) -> bytes | None:
        return None if value is None else np.asarray(value, "<f4").tobytes()

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> np.ndarray | None:
        return None if value is None else np.frombuffer(value, "<f4")

    def compare_values(self, x: Any, y: Any) -> bool:
        return np.array_equal(x, y)


class Base(DeclarativeBase):
    metadata = MetaData(naming_convention=CONSTRAINT_NAMES)
    type_annotation_map = {str: Text, datetime: UtcTime, list[str]: JSON, dict[str, Any]: JSON}


class Photograph(Base):
    """A picture of a patient, whatever files it came in. A picture that two patients claim has a row for each."""

    __tablename__ = "photographs"
    __table_args__ = (UniqueConstraint("pixels", "patient_key", "scope"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    pixels: Mapped[str]  # their digest, as in a dataset's manifest; that of the file if it cannot be read
    digest: Mapped[str] = mapped_column(index=True)  # of the first file, as in a dataset's manifest
    file: Mapped[str | None]  # see `Records.path`; a file that cannot be read is not kept
    name: Mapped[str] = mapped_column(default="")  # as the sender gave it; it is never opened
    patient: Mapped[str] = mapped_column(default="")  # the identifier, or empty if nothing says
    patient_key: Mapped[str] = mapped_column(default="", index=True)  # with `scope`, this tells patients apart
    scope: Mapped[str] = mapped_column(default="")  # the site, the issuer or, for a guess, the folder
    basis: Mapped[str] = mapped_column(default="")  # what told the patient; see `inference.people`
    eye: Mapped[str] = mapped_column(default="")
    site: Mapped[str] = mapped_column(default="")  # as stated by the sender
    age: Mapped[str] = mapped_column(default="")
    sex: Mapped[str] = mapped_column(default="")
    signature: Mapped[np.ndarray | None] = mapped_column(Vector)  # of the camera; see `inference.cameras`
    appearance: Mapped[np.ndarray | None] = mapped_column(Vector)  # see `records.appearance`
    camera_model: Mapped[str] = mapped_column(default="")  # as the header states it
    time: Mapped[datetime] = mapped_column(default=now)


class Version(Base):
    """A model that has answered, and the question that it answers."""

    __tablename__ = "versions"

    name: Mapped[str] = mapped_column(primary_key=True)  # as in the `model` column of results.csv
    task: Mapped[str]
    kind: Mapped[str]
    findings: Mapped[list[str]]
    against: Mapped[str | None]
    modality: Mapped[str]
    promised: Mapped[dict[str, Any]] = mapped_column(default=dict)  # the highest error rates, by their names
    time: Mapped[datetime] = mapped_column(default=now)  # of its first answer

    @property
    def spec(self) -> TaskSpec:
        return TaskSpec(self.kind, tuple(self.findings), self.against)  # type: ignore[arg-type]


class Answer(Base):
    """What a model said of a photograph. One that is sent twice has two answers."""

    __tablename__ = "answers"
    __table_args__ = (Index(None, "task", "time"), NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    photograph_id: Mapped[int] = mapped_column(ForeignKey("photographs.id", ondelete="CASCADE"), index=True)
    task: Mapped[str]
    version: Mapped[str]  # a `Version.name`
    time: Mapped[datetime] = mapped_column(default=now)
    origin: Mapped[str] = mapped_column(default="serve")  # or "score"
    status: Mapped[str] = mapped_column(default="ok")
    decision: Mapped[str]
    reason: Mapped[str] = mapped_column(default="")
    risk: Mapped[float | None]
    quality: Mapped[float | None]
    probabilities: Mapped[dict[str, Any]] = mapped_column(default=dict)  # of the findings that were judged
    positive: Mapped[list[str]] = mapped_column(default=list)  # findings, as in results.csv
    predicted: Mapped[list[str]] = mapped_column(default=list)
    familiar: Mapped[bool | None]  # whether the model knows the camera
    sample_probability: Mapped[float] = mapped_column(default=1.0)  # of being put before graders
    sampled: Mapped[bool] = mapped_column(default=True)

    photograph: Mapped[Photograph] = relationship()


class Account(Base):
    """A person or a device that may call a server beyond loopback."""

    __tablename__ = "accounts"

    name: Mapped[str] = mapped_column(primary_key=True)
    may_grade: Mapped[bool]
    time: Mapped[datetime] = mapped_column(default=now)


class Token(Base):
    """A secret with which an account signs in. Only its digest is kept."""

    __tablename__ = "tokens"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[int] = mapped_column(primary_key=True)
    account_name: Mapped[str] = mapped_column(ForeignKey("accounts.name"))
    digest: Mapped[str] = mapped_column(unique=True)
    time: Mapped[datetime] = mapped_column(default=now)
    expires: Mapped[datetime | None]
    revoked: Mapped[datetime | None]

    account: Mapped[Account] = relationship()
