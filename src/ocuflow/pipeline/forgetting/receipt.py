"""What `data forget` prints. The plan names the patient, on standard error. The receipt names nobody."""

import os

from ocuflow.core.console import out, private
from ocuflow.core.spellings import counted
from ocuflow.pipeline.forgetting.plan import MLFLOW, PREFECT, Plan, remote_place
from ocuflow.pipeline.forgetting.sheets import SERVER_VARIABLE, has_prefect
from ocuflow.pipeline.workspace import Workspace
from ocuflow.records.location import FOLDER_VARIABLE, URL_VARIABLE, has_records, records_folder
from ocuflow.registry.store import FORGOTTEN

MAX_FILES_SHOWN = 30


def print_plan(workspace: Workspace, plan: Plan, remains: list[str]) -> None:
    patient = plan.patient
    private.print(f"To forget: {patient.description}.\n")
    for name, erasure in plan.erasures.items():
        members = [member for rows in erasure.members.values() for member in rows]
        places = [*erasure.files, *members, *sorted(set().union(*erasure.rows.values()))]
        for place in places[:MAX_FILES_SHOWN]:
            private.print(f"  {name}: {place}")
        if len(places) > MAX_FILES_SHOWN:
            private.print(f"  and {len(places) - MAX_FILES_SHOWN:,} more")
    private.print("\nTo be deleted for good:", *_deleted(workspace, plan), sep="\n")
    if plan.mlflow.versions.names:
        private.print(f"To be marked as trained on them: {', '.join(plan.mlflow.versions.names)}.")
    for namesake in patient.namesakes:
        private.print(f"Somebody else, who stays: {namesake}.")
    for sharer in patient.sharers:
        private.print(f"Has one of their pictures too, and stays unless you forget that patient as well: {sharer}.")
    for place in plan.unreachable:
        private.print(f"Cannot be reached now: {place}.")
    for line in remains:
        private.print(f"Will not be reached: {line}")
    private.print(_searched(workspace, plan))
    private.print(f"For other servers, set {FOLDER_VARIABLE}, {URL_VARIABLE}, MLFLOW_TRACKING_URI or PREFECT_API_URL.")


def print_receipt(workspace: Workspace, plan: Plan, remains: list[str]) -> None:
    entry = plan.patient.entry
    state = "a patient who is not wholly forgotten yet" if plan.unreachable else "one forgotten patient"
    out.print(f"Receipt {entry.key} of {entry.date}, for {state}.")
    out.print(_searched(workspace, plan))
    out.print("\nDeleted:", *_deleted(workspace, plan), sep="\n")
    out.print("Later fetches and adds leave them out, by identifier and by picture.")
    names = ", ".join(plan.mlflow.versions.names)
    if MLFLOW not in plan.unreachable and names:
        out.print(f"Trained or validated on them, and tagged `{FORGOTTEN}`: {names}.")
    elif MLFLOW not in plan.unreachable:
        out.print("No registered version has trained or validated on them.")
    out.print("\nNot reached:", *(f"  {line}" for line in [*remains, *_not_reached(workspace, plan)]), sep="\n")
    out.print("\nNext: `git add --all && git commit`, and push. `dvc repro` or the next scheduled run then retrains.")


def _searched(workspace: Workspace, plan: Plan) -> str:
    """Return a sentence with the places that this machine's settings lead to, so that a missing one is noticed."""
    places = ["this workspace", *map(remote_place, plan.objects.remotes)]
    if has_records(workspace.root):
        database = f"{URL_VARIABLE} and " if os.environ.get(URL_VARIABLE) else ""
        places.append(f"the service's records in {database}{records_folder(workspace.root)}")
    if plan.mlflow.registry:
        places.append("the MLflow server" if workspace.server else "the workspace's own registry")
    return f"Searched: {', '.join(places)}."


def _deleted(workspace: Workspace, plan: Plan) -> list[str]:
    counts = plan.patient.counts
    lines = [f"{count:>7,}  {what}" for what, count in counts.items() if not what.endswith(tuple(plan.unreachable))]
    if plan.patient.is_shown and has_prefect(workspace) and PREFECT not in plan.unreachable:
        lines.append(f"{'all':>7}  Sheets of heatmaps in Prefect")
    return lines


def _not_reached(workspace: Workspace, plan: Plan) -> list[str]:
    patient = plan.patient
    lines = [f"All that is in {place}, which could not be used." for place in plan.unreachable]
    if plan.unreachable:
        lines.append("Their names in work/forgetting/, which this command needs in order to finish.")
    if patient.sharers:
        lines.append(f"Their pictures that are also filed under {counted(len(patient.sharers), 'other patient')}.")
    for name, count in patient.unread.items():
        lines.append(f"{counted(count, 'file')} in the folder of {name} that the dataset does not use.")
    watched = [name for name in patient.traces.datasets if getattr(workspace.config.datasets.get(name), "origin", None)]
    origins = f", among them the watched origin of {', '.join(sorted(watched))}" if watched else ""
    lines.append(f"The exports that the data came from{origins}.")
    lines.append("What weights have learned, and the digests, sketches, labels and scores that are stored with them.")
    if patient.is_shown and not os.environ.get(SERVER_VARIABLE):
        lines.append("Sheets of heatmaps on a Prefect server elsewhere: delete its artifacts named `heatmaps-...`.")
    if not has_records(workspace.root):
        lines.append("The records of a service that runs elsewhere.")
    if plan.objects.remotes or workspace.server:
        lines.append("Earlier versions of objects, if a bucket keeps them.")
    lines.append("Other clones of the workspace. A worker empties its own in its first run after your commit.")
    lines.append("Backups, and tables, pages and packages that were written elsewhere, as with --out.")
    return lines
