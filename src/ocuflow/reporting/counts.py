"""An audit's counts as rows and sentences."""

from ocuflow.core.spellings import counted
from ocuflow.data.audit import Audit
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
    for attribute, scores in audit.shortcuts.items():
        findings = ", ".join(f"{finding} (AUC {score:.2f})" for finding, score in scores.items())
        lines.append(f"Warning: {attribute} alone predicts {findings}. A model may learn that instead of the disease.")
    return lines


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
