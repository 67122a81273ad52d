"""The section `monitoring` of params.yaml."""

from pydantic import Field

from ocuflow.core.schema import Section

MAX_WEEKS = 520


class Monitoring(Section):
    weeks: int = Field(12, ge=1, le=MAX_WEEKS)  # that a report shows
    margin: float = Field(0.05, ge=0, lt=1)  # by which an error rate must surely pass its promise to raise an alert
    retrain: bool = False  # whether the scheduled flow starts a retraining after an alert
