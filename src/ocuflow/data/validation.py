"""The expectations that a manifest must meet before anything is trained on it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import great_expectations as gx
import great_expectations.expectations as gxe
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig

from ocuflow.data import manifest as m
from ocuflow.data.ingestion import IngestedDataset
from ocuflow.data.settings import Limits

logging.getLogger("great_expectations").setLevel(logging.ERROR)


@dataclass(frozen=True)
class Outcome:
    """Our own words and counts. Great Expectations' results hold the failing values, which may name patients."""

    expectation: str
    found: str
    passed: bool
    required: bool = True  # otherwise a failure only warns


@dataclass(frozen=True)
class Rule:
    table: str
    expectation: gxe.Expectation
    text: str
    found: str = ""
    required: bool = True


def validate(ingested: IngestedDataset, limits: Limits) -> list[Outcome]:
    manifest = ingested.manifest.assign(cause=m.causes(ingested.manifest))
    usable = m.usable(ingested.manifest)
    counts = m.indicators(usable.labels).groupby(usable.split).sum().reindex(m.SPLITS, fill_value=0)
    splits = usable.groupby("split").labels.agg(["size", "nunique"]).reindex(m.SPLITS, fill_value=0)
    tables = {
        "listed": manifest,
        "present": manifest[manifest.cause != m.MISSING],
        "usable": usable.replace({"patient": {"": None}}),
        "patients": usable[["patient", "split"]].drop_duplicates(),
        "findings": m.indicators(usable.labels).columns.to_frame(name="finding"),
        "counts": counts.T,
        "sizes": splits[["size"]].T,
        "classes": splits[["nunique"]].T,
    }
    rules = list(_rules(ingested, limits, tables))
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    batches = context.data_sources.add_pandas("data").add_dataframe_asset("table").add_batch_definition_whole_dataframe
    definition = batches("whole")
    outcomes = []
    for rule in rules:
        table = tables[rule.table].reset_index(drop=True).astype(object).infer_objects()
        result = definition.get_batch({"dataframe": table}).validate(rule.expectation)
        found = rule.found or f"{result.result.get('unexpected_count', 0)} exceptions"
        outcomes.append(Outcome(rule.text, found, bool(result.success), rule.required))
    return outcomes


def _rules(ingested: IngestedDataset, limits: Limits, tables: dict[str, pd.DataFrame]) -> Iterator[Rule]:
    listed, present, usable = tables["listed"], tables["present"], tables["usable"]
    schema = gxe.ExpectTableColumnsToMatchOrderedList(column_list=m.COLUMNS)
    yield Rule("usable", schema, "the manifest's columns", f"{usable.shape[1]} columns")
    yield Rule(
        "listed",
        gxe.ExpectColumnValuesToNotBeInSet(column="cause", value_set=[m.MISSING], mostly=1 - limits.max_missing_share),
        f"at most {limits.max_missing_share:.0%} of the listed images missing (max_missing_share)",
        f"{len(listed) - len(present)} of {len(listed)}",
    )
    bad = present.cause[present.cause.isin(m.BAD)]
    yield Rule(
        "present",
        gxe.ExpectColumnValuesToNotBeInSet(column="cause", value_set=list(m.BAD), mostly=1 - limits.max_bad_share),
        f"at most {limits.max_bad_share:.0%} bad images (max_bad_share)",
        f"{len(bad)} of {len(present)}" + "".join(f", {n} {cause}" for cause, n in bad.value_counts().items()),
    )
    # The checks of values below would all pass on an empty table.
    yield Rule("usable", gxe.ExpectTableRowCountToBeBetween(min_value=1), "usable images", str(len(usable)))
    if usable.empty:
        return
    yield Rule("usable", gxe.ExpectColumnValuesToBeUnique(column="image"), "each image once")
    yield Rule("usable", gxe.ExpectColumnValuesToNotBeNull(column="patient"), "a patient for each image")
    yield Rule("patients", gxe.ExpectColumnValuesToBeUnique(column="patient"), "each patient in one split")
    known = sorted({name for q in ingested.source.specs.values() for name in (*q.findings, q.against or "")})
    yield Rule("findings", gxe.ExpectColumnValuesToBeInSet(column="finding", value_set=known), "known labels only")
    for split in m.SPLITS:
        for table, least, text in ("sizes", 1, "images"), ("classes", 2, "two or more classes"):
            expectation = gxe.ExpectColumnValuesToBeBetween(column=split, min_value=least)
            yield Rule(table, expectation, f"{text} in the {split} split", str(tables[table][split].item()))
        counts = tables["counts"][split]
        yield Rule(
            "counts",
            gxe.ExpectColumnValuesToBeBetween(column=split, min_value=1),
            f"every finding in the {split} split",
            f"no {', '.join(counts.index[counts == 0])}" if (counts == 0).any() else f"{counts.min()} or more of each",
            required=False,
        )
