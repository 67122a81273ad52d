"""Checking a source from end to end, as `data check`, `data add` and the validate stage all do."""

from dataclasses import dataclass
from pathlib import Path

from ocuflow.data.audit import Audit, audit
from ocuflow.data.intake import Intake, take_in
from ocuflow.data.settings import Limits, Modality, SplitRule
from ocuflow.data.sources import Source
from ocuflow.data.validation import Outcome, validate
from ocuflow.errors import OcuflowError


@dataclass(frozen=True)
class Checked:
    intake: Intake
    audit: Audit
    outcomes: list[Outcome]

    def require_valid(self) -> None:
        if failed := [outcome for outcome in self.outcomes if outcome.required and not outcome.passed]:
            reasons = "; ".join(f"expected {outcome.expectation}, found {outcome.found}" for outcome in failed[:3])
            raise OcuflowError(f"the data failed validation: {reasons}", private=False)


def check(source: Source, modality: Modality, rule: SplitRule, limits: Limits, memory: Path | None = None) -> Checked:
    intake = take_in(source, modality, rule, memory)
    return Checked(intake, audit(intake), validate(intake, limits))
