"""The expectations that a manifest must meet before anything is trained on it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig

from ocuflow.data.ingestion import IngestedDataset
from ocuflow.data.manifest import BAD, COLUMNS, MISSING, SPLITS, causes, indicators, usable
from ocuflow.data.settings import Limits
from ocuflow.data.sources import Source

logging.getLogger("great_expectations").setLevel(logging.ERROR)


@dataclass(frozen=True)
class ExpectationResult:
    """A result in our own words and counts. Great Expectations' hold the failing values, which may name patients."""

    expected: str
    found: str
    passed: bool
    required: bool = True  # otherwise a failure only warns

    @property
    def outcome(self) -> str:
        if self.passed:
            return "pass"
        return "fail" if self.required else "warning"

    def describe(self) -> str:
        return f"expected {self.expected}, found {self.found}"


@dataclass(frozen=True)
class Rule:
    """An expectation, the table that must meet it, and the words for its result."""

    table: pd.DataFrame
    expectation: gxe.Expectation
    expected: str
    found: str = ""  # by default, the number of rows that fail
    required: bool = True


def validate(ingested: IngestedDataset, limits: Limits, limits_key: str | None = None) -> list[ExpectationResult]:
    """Return the result of every expectation. A limit is named by its option, or by its key below `limits_key`."""
    images = usable(ingested.manifest)
    schema = gxe.ExpectTableColumnsToMatchOrderedList(column_list=COLUMNS)
    rules = [
        Rule(images, schema, "the manifest's columns", f"{images.shape[1]} columns"),
        *_limit_rules(ingested.manifest, limits, limits_key),
        Rule(images, gxe.ExpectTableRowCountToBeBetween(min_value=1), "usable images", str(len(images))),
    ]
    if len(images):  # these would all pass on an empty table
        rules += _image_rules(images, ingested.source)
        rules += _split_rules(images)
    return _run(rules)


def _run(rules: list[Rule]) -> list[ExpectationResult]:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("data").add_dataframe_asset("table")
    batch_definition = asset.add_batch_definition_whole_dataframe("whole")
    results = []
    for rule in rules:
        table = rule.table.reset_index(drop=True).astype(object).infer_objects()
        result = batch_definition.get_batch({"dataframe": table}).validate(rule.expectation)
        found = rule.found or f"{result.result.get('unexpected_count', 0)} exceptions"
        results.append(ExpectationResult(rule.expected, found, bool(result.success), rule.required))
    return results


def _limit_rules(manifest: pd.DataFrame, limits: Limits, limits_key: str | None) -> Iterator[Rule]:
    def setting(name: str) -> str:
        return f"{limits_key}.{name} in params.yaml" if limits_key else "--" + name.replace("_", "-")

    listed = pd.DataFrame({"cause": causes(manifest)})
    present = listed[listed.cause != MISSING]
    yield Rule(
        listed,
        gxe.ExpectColumnValuesToNotBeInSet(column="cause", value_set=[MISSING], mostly=1 - limits.max_missing_share),
        f"at most {limits.max_missing_share:.0%} of the listed images missing ({setting('max_missing_share')})",
        f"{len(listed) - len(present)} of {len(listed)}",
    )
    bad = present.cause[present.cause.isin(BAD)]
    bad_by_cause = [f"{count} {cause}" for cause, count in bad.value_counts().items()]
    yield Rule(
        present,
        gxe.ExpectColumnValuesToNotBeInSet(column="cause", value_set=list(BAD), mostly=1 - limits.max_bad_share),
        f"at most {limits.max_bad_share:.0%} bad images ({setting('max_bad_share')})",
        ", ".join([f"{len(bad)} of {len(present)}", *bad_by_cause]),
    )


def _image_rules(images: pd.DataFrame, source: Source) -> Iterator[Rule]:
    yield Rule(images[["image"]], gxe.ExpectColumnValuesToBeUnique(column="image"), "each image once")

    patients = images[["patient"]].replace({"patient": {"": None}})
    yield Rule(patients, gxe.ExpectColumnValuesToNotBeNull(column="patient"), "a patient for each image")

    patient_splits = images[["patient", "split"]].drop_duplicates()
    yield Rule(patient_splits, gxe.ExpectColumnValuesToBeUnique(column="patient"), "each patient in one split")

    findings = indicators(images.labels).columns.to_frame(name="finding")
    is_known = gxe.ExpectColumnValuesToBeInSet(column="finding", value_set=sorted(source.labels))
    yield Rule(findings, is_known, "known labels only")


def _split_rules(images: pd.DataFrame) -> Iterator[Rule]:
    def at_least(minimum: int) -> gxe.Expectation:
        return gxe.ExpectColumnValuesToBeBetween(column="count", min_value=minimum)

    has_finding = indicators(images.labels)
    for split in SPLITS:
        in_split = images.split == split
        size = int(in_split.sum())
        yield Rule(pd.DataFrame({"count": [size]}), at_least(1), f"images in the {split} split", str(size))

        classes = images.labels[in_split].nunique()
        expected = f"two or more classes in the {split} split"
        yield Rule(pd.DataFrame({"count": [classes]}), at_least(2), expected, str(classes))

        counts = has_finding[in_split].sum()
        absent = counts.index[counts == 0]
        found = f"no {', '.join(absent)}" if len(absent) else f"{counts.min()} or more of each"
        yield Rule(counts.to_frame("count"), at_least(1), f"every finding in the {split} split", found, required=False)
