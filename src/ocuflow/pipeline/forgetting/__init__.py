"""`ocuflow data forget`. Every step can be taken again, so a command that was killed is simply repeated."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
from dvc.logger import set_loggers_level
from dvc.repo import Repo

from ocuflow.core.console import out, private
from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.core.locks import claim
from ocuflow.data.forgotten import Forgotten
from ocuflow.data.identities import Identities
from ocuflow.pipeline.datasets.forgotten import erase_from_dataset, read_forgotten, write_forgotten
from ocuflow.pipeline.datasets.records import read_record, version_identities
from ocuflow.pipeline.datasets.transaction import exclusive
from ocuflow.pipeline.datasets.update import folder_of, staging_of
from ocuflow.pipeline.forgetting.caches import WORKER, drop_copies, erase_from_files, logs_naming
from ocuflow.pipeline.forgetting.journal import note_begun, note_finished, read_unfinished
from ocuflow.pipeline.forgetting.objects import Objects, in_use
from ocuflow.pipeline.forgetting.patient import Patient, find_patient, read_rosters, read_whole_record
from ocuflow.pipeline.forgetting.plan import MLFLOW, PREFECT, Plan, make_plan, reaching, remote_place
from ocuflow.pipeline.forgetting.receipt import print_plan, print_receipt
from ocuflow.pipeline.forgetting.service import delete_served, recover_records
from ocuflow.pipeline.forgetting.sheets import delete_sheets
from ocuflow.pipeline.forgetting.sightings import NobodyFound, Query
from ocuflow.pipeline.forgetting.versions import erase_from_gallery, mark_versions
from ocuflow.pipeline.orchestration.clone import CLONE_NAMES
from ocuflow.pipeline.orchestration.remote import RemoteFolder
from ocuflow.pipeline.orchestration.shared_features import FOLDER as FEATURES
from ocuflow.pipeline.sharded_prediction import FOLDER as SHARDS
from ocuflow.pipeline.workspace import Workspace
from ocuflow.pipeline.workspace.dvc import drop_dvc_state
from ocuflow.pipeline.workspace.forgotten import LIST_FILE, LIST_FOLDER
from ocuflow.pipeline.workspace.git import git


def forget(workspace: Workspace, query: Query, confirm: Callable[[], bool]) -> None:
    """Show what the workspace has of a patient and, if `confirm` agrees, delete it and print a receipt."""
    with _alone(workspace) as repo:
        for name in workspace.config.datasets:
            staging_of(workspace, name).recover()
        recover_records(workspace)
        workspace = Workspace(workspace.root)  # recovery may have changed its parameters
        unfinished = read_unfinished(workspace)
        for other in unfinished:
            if other.query != query:
                private.print(f"An earlier command has not finished. Run it again: {other.query.command}")

        remains = _fetch_branches(workspace)
        rosters = read_rosters(workspace)
        objects = Objects.of(repo)
        record = read_whole_record(workspace, objects)
        resumed = next((patient for patient in unfinished if patient.query == query), None)
        try:
            patient = resumed or find_patient(workspace, query, rosters, record)
        except NobodyFound:
            if not _report_if_forgotten(workspace, query, unfinished):
                raise
            return
        plan = make_plan(workspace, repo, objects, patient, rosters, set(record.digest))
        print_plan(workspace, plan, remains)
        if not confirm():
            raise OcuflowError("nothing was deleted", private=False)

        note_begun(workspace, plan.patient)
        with set_loggers_level(logging.WARNING):  # DVC would write into the receipt
            remains += _carry_out(workspace, repo, plan, record)
    drop_dvc_state(workspace.root)
    print_receipt(workspace, plan, remains)
    if plan.unreachable:
        raise TransientError("the patient is not wholly forgotten yet; run the same command again", private=False)
    note_finished(workspace, plan.patient)


@contextmanager
def _alone(workspace: Workspace) -> Iterator[Repo]:
    """Wait for scheduled runs and DVC commands to end, in the order in which a run takes the same locks."""
    with ExitStack() as locks:
        if (workspace.cache / WORKER).exists():
            locks.enter_context(claim(workspace.cache / WORKER, CLONE_NAMES, len(CLONE_NAMES)))
        yield locks.enter_context(exclusive(workspace.root))


def _fetch_branches(workspace: Workspace) -> list[str]:
    """Learn what scheduled runs on other machines have recorded, or return that this has failed."""
    try:
        git(workspace.root, "fetch", "--all", "--quiet")
    except TransientError:
        return ["Pictures that only scheduled runs on other machines have seen, since `git fetch` failed."]
    return []


def _report_if_forgotten(workspace: Workspace, query: Query, unfinished: list[Patient]) -> bool:
    """Say so if the list has the name, and return whether it has."""
    site, _, identifier = query.patient.rpartition("/")
    spellings = pd.DataFrame({"identifier": [query.patient, identifier], "scope": [query.site or "", site]})
    for entry in read_forgotten(workspace).entries:
        if any(Forgotten([entry]).has_name(name.dataset, spellings).any() for name in entry.names):
            if any(patient.entry.key == entry.key for patient in unfinished):
                raise TransientError("the patient is not wholly forgotten yet; run that command", private=False)
            out.print(f"Nobody has this name now. A patient who had it was forgotten on {entry.date}: {entry.key}.")
            return True
    return False


def _carry_out(workspace: Workspace, repo: Repo, plan: Plan, record: pd.DataFrame) -> list[str]:
    """Delete what the plan has, and return what is known to remain."""
    patient = plan.patient
    write_forgotten(workspace, Forgotten([*read_forgotten(workspace).entries, patient.entry]))
    repo.add(str(workspace.root / LIST_FOLDER), relink=False)
    remains = delete_served(workspace, patient.photographs)
    for name, erasure in plan.erasures.items():
        erase_from_dataset(workspace, name, erasure)

    changed = [folder_of(workspace, name) for name in patient.images]
    changed += _keep_record(workspace, record)
    with reaching(MLFLOW, plan.unreachable):
        if plan.mlflow.registry:
            mark_versions(plan.mlflow.registry, plan.mlflow.versions, patient.entry.key)
        for run in plan.mlflow.galleries:
            erase_from_gallery(run, patient.traces)
    if patient.is_shown:
        with reaching(PREFECT, plan.unreachable):
            delete_sheets(workspace)
    drop_copies(workspace)
    changed += erase_from_files(workspace, patient.traces, patient.images)
    for path, text in logs_naming(workspace, patient.traces.mentions).items():
        path.write_text(text, encoding="utf-8")  # in place, since a server may have it open
    for path in plan.features:
        path.unlink(missing_ok=True)
    return remains + _renew_dvc(workspace, repo, plan, changed)


def _keep_record(workspace: Workspace, record: pd.DataFrame) -> list[Path]:
    """Take over what only scheduled runs have recorded of other patients, since their version is about to go."""
    own = read_record(workspace, descriptors=False)
    names = [name for name in workspace.config.datasets if (record.dataset == name).sum() > (own.dataset == name).sum()]
    for name in names:
        version_identities(workspace, Identities(name, rows=record))
    return [workspace.identities(name) for name in names]


def _renew_dvc(workspace: Workspace, repo: Repo, plan: Plan, changed: list[Path]) -> list[str]:
    """Make the rewritten files DVC's present version, and only then delete the earlier ones.

    The stages keep the hashes of their old inputs, so the next `dvc repro` runs them again.
    """
    objects = plan.objects
    repo._reset()  # under a lock of ours, DVC does not read its files again by itself
    for output, md5s in in_use(repo, objects).items():
        path = Path(output.fs_path)
        is_ours = path.is_relative_to(workspace.cache.parent)
        has_changed = any(file.is_relative_to(path) for file in changed)
        if has_changed or (is_ours and not md5s.isdisjoint(plan.findings.doomed)):
            output.save()
            output.commit(relink=False)
            output.stage.dump(update_pipeline=False)

    repo._reset()
    present = in_use(repo, objects)
    doomed = plan.findings.doomed.difference(*present.values())
    doomed |= {md5 for md5, listing in plan.findings.listings.items() if not doomed.isdisjoint(listing.values())}
    for name in objects.remotes:
        with reaching(remote_place(name), plan.unreachable):
            _clean_remote(workspace, repo, plan, name, doomed)
    objects.delete(doomed)
    still_holding = [output for output, md5s in present.items() if not md5s.isdisjoint(plan.findings.holding)]
    return [f"{output}, which DVC tracks, and which still has a file of theirs." for output in still_holding]


def _clean_remote(workspace: Workspace, repo: Repo, plan: Plan, name: str, doomed: set[str]) -> None:
    """Delete the patient there. Only the default remote is pushed to, since another may not be meant to have it all."""
    if name == repo.config["core"].get("remote"):
        loses_nothing = doomed.isdisjoint(plan.objects.on_remotes[name])
        try:
            repo.push([str(workspace.root / LIST_FILE)] if loses_nothing else None)  # workers need the list in any case
        except Exception as error:  # each kind of remote has its own types
            raise TransientError(f"dvc push failed ({type(error).__name__})", private=False) from None
    plan.objects.delete(doomed, name)
    RemoteFolder(workspace.root, FEATURES, name).remove(plan.remote_features[name])
    shards = RemoteFolder(workspace.root, SHARDS, name)  # answers that a killed `score` has left, which grades anew
    shards.remove(file for file in shards.sizes() if file[:8].isdigit() and file.endswith(".parquet"))
