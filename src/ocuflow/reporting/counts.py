"""An audit's counts as rows and sentences."""

from ocuflow.core.spellings import counted
from ocuflow.data.audit import Audit
from ocuflow.data.confounds import Confound, describe_confounds
from ocuflow.data.manifest import MISSING, SPLITS


def count_rows(audit: Audit) -> list[tuple[object, ...]]:
    """Return a row per finding, then one of images and one of patients: the count in each split, and those left out."""
    rows: list[tuple[object, ...]] = []
    for finding, counts in audit.findings.items():
        by_split = [counts[split] for split in SPLITS]
        share_left_out = counts["left_out"] / sum(counts.values())
        rows.append((finding, *by_split, f"{counts['left_out']} ({share_left_out:.1%})"))
    left_out = sum(count for cause, count in audit.left_out.items() if cause != MISSING)
    rows.append(("Images", *audit.images.values(), left_out))
    rows.append(("Patients", *audit.patients.values(), ""))
    return rows


def source_table(audit: Audit) -> tuple[list[str], list[list[object]]]:
    """Return a header, and a row per source with its numbers of images, patients and images with each label."""
    labels = list(dict.fromkeys(label for counts in audit.sources.values() for label in counts["labels"]))
    rows = [[name, one["images"], one["patients"], *one["labels"].values()] for name, one in audit.sources.items()]
    return ["Source", "Images", "Patients", *labels], rows


def findings_of(audit: Audit) -> list[str]:
    """Return a sentence for each kind of problem that the audit found."""
    lines = []
    if audit.left_out:
        lines.append("Left out: " + ", ".join(f"{count:,} {cause}" for cause, count in audit.left_out.items()) + ".")
    if audit.unlisted:
        lines.append(f"Not listed by the source, and so not used: {counted(audit.unlisted, 'image')}.")
    if audit.copies:
        lines.append(
            f"Copies: {counted(audit.copies, 'pair')}, {audit.copies_between_patients:,} of them between patients and "
            f"{audit.copies_with_other_labels:,} with conflicting labels. None crosses splits."
        )
    if audit.confounds:
        lines.append(_on_confounds(audit))
    return [*lines, *_on_shortcuts(audit)]


def _on_shortcuts(audit: Audit) -> list[str]:
    """Return a warning for each attribute that predicts a finding, unless that finding is named as a confound."""
    lines = []
    for attribute, scores in audit.shortcuts.items():
        others = {finding: auc for finding, auc in scores.items() if finding not in audit.confounds}
        if others:
            named = ", ".join(f"{finding} (AUC {auc:.2f})" for finding, auc in others.items())
            lines.append(f"Warning: {attribute} alone predicts {named}. A model may learn that instead of the disease.")
    return lines


def _on_confounds(audit: Audit) -> str:
    """Return the sentences that name the confounds, the source that most gives the first away, and what follows."""
    confounds = [Confound(finding, auc) for finding, auc in audit.confounds.items()]
    finding = confounds[0].finding
    cases = {name: counts["labels"][finding] for name, counts in audit.sources.items()}
    images = {name: counts["images"] for name, counts in audit.sources.items()}
    rate = sum(cases.values()) / sum(images.values())
    source = max(cases, key=lambda name: cases[name] - rate * images[name])
    return (
        f'{describe_confounds(confounds)}. Of the images from "{source}", {cases[source]:,} of {images[source]:,} '
        f"are labelled {finding}; of the others, {sum(cases.values()) - cases[source]:,} of "
        f"{sum(images.values()) - images[source]:,}. Models are trained and judged within sources, where a source with "
        "one class is no evidence."
    )


def shortcut_checks(audit: Audit) -> list[str]:
    """Return a sentence on the attributes in which no shortcut was found, and one on those that were not checked."""
    if audit.shortcuts_checked is None:
        return ["Which shortcuts were checked is not recorded; `dvc repro` renews this audit."]
    unfound = {name: checked for name, checked in audit.shortcuts_checked.items() if name not in audit.shortcuts}
    checked = [name for name in unfound if unfound[name]]
    unchecked = [name for name in unfound if not unfound[name]]
    lines = []
    if checked:
        lines.append(f"Checked, and no shortcut found: {', '.join(checked)}.")
    if unchecked:
        lines.append(f"Not checked for a shortcut: {', '.join(unchecked)} (not stated, all alike, or too few cases).")
    return lines
