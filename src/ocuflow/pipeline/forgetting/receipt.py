"""What `data forget` prints. The plan names the patient, on standard error. The receipt names nobody."""

from ocuflow.core.console import out, private
from ocuflow.core.spellings import counted
from ocuflow.pipeline.forgetting.plan import SHOWN_IN, Plan
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.store import FORGOTTEN

MAX_FILES_SHOWN = 30


def print_plan(plan: Plan) -> None:
    patient = plan.patient
    private.print(f"To forget: {patient.description}.\n")
    for name, erasure in plan.erasures.items():
        members = [member for rows in erasure.members.values() for member in rows]
        places = [*erasure.files, *members, *sorted(set().union(*erasure.rows.values()))]
        for place in places[:MAX_FILES_SHOWN]:
            private.print(f"  {name}: {place}")
        if len(places) > MAX_FILES_SHOWN:
            private.print(f"  and {len(places) - MAX_FILES_SHOWN:,} more")
    private.print("\nTo be deleted for good:", *_count_lines(patient.counts), sep="\n")
    if plan.versions.names:
        private.print(f"To be marked as trained on them: {', '.join(plan.versions.names)}.")
    for namesake in patient.namesakes:
        private.print(f"Somebody else, who stays: {namesake}.")
    for sharer in patient.sharers:
        private.print(f"Has one of their pictures too, and stays unless you forget that patient as well: {sharer}.")
    for place in plan.unreachable:
        private.print(f"Does not answer: {place}.")


def print_receipt(workspace: Workspace, plan: Plan, remains: list[str]) -> None:
    entry = plan.patient.entry
    out.print(f"Receipt {entry.key} of {entry.date}, for one forgotten patient.\n")
    out.print("Deleted:", *_count_lines(plan.patient.counts), sep="\n")
    out.print("Later fetches and adds leave them out, by identifier and by picture.")
    if plan.versions.names:
        out.print(f"Trained or validated on them, and tagged `{FORGOTTEN}`: {', '.join(plan.versions.names)}.")
    elif "MLflow" not in plan.unreachable:
        out.print("No registered version has trained or validated on them.")
    out.print("\nNot reached:", *(f"  {line}" for line in [*remains, *_not_reached(workspace, plan)]), sep="\n")
    out.print("\nNext: `git add --all && git commit`, and push. `dvc repro` or the next scheduled run then retrains.")


def _count_lines(counts: dict[str, int]) -> list[str]:
    return [f"{count:>7,}  {what}" for what, count in counts.items()]


def _not_reached(workspace: Workspace, plan: Plan) -> list[str]:
    patient = plan.patient
    lines = [f"All that is in {place}, which did not answer." for place in plan.unreachable]
    if plan.unreachable:
        lines.append("Their names in work/forgetting/, which this command needs in order to finish.")
    if patient.sharers:
        lines.append(f"Their pictures that are also filed under {counted(len(patient.sharers), 'other patient')}.")
    for name, erasure in plan.erasures.items():
        if erasure.unread:
            lines.append(f"{counted(erasure.unread, 'file')} in the folder of {name} that the dataset does not use.")
    watched = [name for name in patient.traces.datasets if getattr(workspace.config.datasets.get(name), "origin", None)]
    origins = f", among them the watched origin of {', '.join(sorted(watched))}" if watched else ""
    lines.append(f"The exports that the data came from{origins}.")
    lines.append("What weights have learned from them, and the digests and sketches by which packages know them.")
    if SHOWN_IN in patient.counts:
        lines.append("Heatmap sheets in Prefect, if a flow has run: delete its artifacts whose keys start `heatmaps-`.")
    if plan.objects.remotes:
        lines.append("Earlier versions of objects, if the remote's bucket keeps them.")
    lines.append("Other clones of the workspace. A worker empties its own when it first sees your commit.")
    lines.append("Backups, and tables, pages and packages that were written elsewhere, as with --out.")
    return lines
