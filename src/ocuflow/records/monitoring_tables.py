"""The tables of monitoring. They name no patient."""

from datetime import datetime

import numpy as np
from sqlalchemy import UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from ocuflow.records.schema import Base, Vector, now


class Alert(Base):
    """Something that monitoring has noticed. A condition that goes on is one alert."""

    __tablename__ = "alerts"
    __table_args__ = (UniqueConstraint("task", "key"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    task: Mapped[str]
    key: Mapped[str]
    kind: Mapped[str]
    text: Mapped[str]
    raised_at: Mapped[datetime] = mapped_column(default=now)
    last_seen_at: Mapped[datetime] = mapped_column(default=now)
    delivered_at: Mapped[datetime | None]  # to the webhook
    acted_at: Mapped[datetime | None]  # when a retraining was started for it


class Camera(Base):
    """A source of photographs, which keeps its name."""

    __tablename__ = "cameras"

    id: Mapped[int] = mapped_column(primary_key=True)
    task: Mapped[str] = mapped_column(default="")
    name: Mapped[str]
    signature: Mapped[np.ndarray] = mapped_column(Vector)
    created_at: Mapped[datetime] = mapped_column(default=now)
