"""Auditing and validating a manifest, as `data check`, `data add` and the validate stage all do."""

from dataclasses import dataclass

from ocuflow.core.errors import OcuflowError
from ocuflow.data.audit import Audit, audit
from ocuflow.data.ingestion import IngestedDataset
from ocuflow.data.settings import Limits
from ocuflow.data.validation import ExpectationResult, validate


@dataclass(frozen=True)
class CheckResult:
    ingested: IngestedDataset
    audit: Audit
    expectations: list[ExpectationResult]

    def require_valid(self) -> None:
        """Raise an error that names the first few required expectations that failed, if any did."""
        failures = [result for result in self.expectations if result.required and not result.passed]
        if failures:
            reasons = "; ".join(failure.describe() for failure in failures[:3])
            raise OcuflowError(f"the data failed validation: {reasons}", private=False)


def check(ingested: IngestedDataset, limits: Limits, limits_key: str | None = None) -> CheckResult:
    """Return the audit and the validation. `limits_key` is where params.yaml has the limits, unless options do."""
    return CheckResult(ingested, audit(ingested), validate(ingested, limits, limits_key))
