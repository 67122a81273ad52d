"""An audit's counts as rows and sentences."""

from ocuflow.data.audit import Audit
from ocuflow.data.manifest import MISSING, SPLITS


def count_rows(audit: Audit) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = []
    for finding, counts in audit.findings.items():
        lost = counts["left_out"]
        rows.append((finding, *(counts[split] for split in SPLITS), f"{lost} ({lost / sum(counts.values()):.1%})"))
    lost = sum(count for cause, count in audit.left_out.items() if cause != MISSING)
    return [*rows, ("Images", *audit.images.values(), lost), ("Patients", *audit.patients.values(), "")]


def findings_of(audit: Audit) -> list[str]:
    lines = []
    if audit.left_out:
        lines.append("Left out: " + ", ".join(f"{count:,} {cause}" for cause, count in audit.left_out.items()) + ".")
    if audit.unlisted:
        lines.append(f"Not listed by the source, and so not used: {audit.unlisted:,} images.")
    if audit.copies:
        lines.append(
            f"Copies: {audit.copies:,} pairs, {audit.copies_between_patients:,} of them between patients and "
            f"{audit.copies_with_other_labels:,} with conflicting labels. None crosses splits."
        )
    for attribute, scores in audit.shortcuts.items():
        findings = ", ".join(f"{finding} (AUC {score:.2f})" for finding, score in scores.items())
        lines.append(f"Warning: {attribute} alone predicts {findings}. A model may learn that instead of the disease.")
    return lines
