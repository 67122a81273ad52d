"""Auditing and validating a manifest, as `data check`, `data add` and the validate stage all do."""

from dataclasses import dataclass

from ocuflow.core.errors import OcuflowError
from ocuflow.data.audit import Audit, audit
from ocuflow.data.ingestion import IngestedDataset
from ocuflow.data.settings import Limits
from ocuflow.data.validation import Outcome, validate


@dataclass(frozen=True)
class CheckResult:
    ingested: IngestedDataset
    audit: Audit
    outcomes: list[Outcome]

    def require_valid(self) -> None:
        if failed := [outcome for outcome in self.outcomes if outcome.required and not outcome.passed]:
            reasons = "; ".join(f"expected {outcome.expectation}, found {outcome.found}" for outcome in failed[:3])
            raise OcuflowError(f"the data failed validation: {reasons}", private=False)


def check(ingested: IngestedDataset, limits: Limits) -> CheckResult:
    return CheckResult(ingested, audit(ingested), validate(ingested, limits))
