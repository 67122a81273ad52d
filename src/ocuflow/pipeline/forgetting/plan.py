"""Finding all that is to go, without changing anything."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from dvc.repo import Repo
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.core.storage import file_digest
from ocuflow.data.erasure import Erasure, Roster, plan_erasure
from ocuflow.data.erasure.mentions import Mentions
from ocuflow.data.lesions import marked_by
from ocuflow.pipeline.datasets.forgotten import erased_view
from ocuflow.pipeline.datasets.update import folder_of
from ocuflow.pipeline.forgetting.caches import dataset_of, feature_digests, files_to_search, logs_naming
from ocuflow.pipeline.forgetting.objects import LISTING, Objects, in_use
from ocuflow.pipeline.forgetting.patient import Patient
from ocuflow.pipeline.forgetting.scan import Findings, Leads, scan
from ocuflow.pipeline.forgetting.traces import GALLERY, Traces, read_table
from ocuflow.pipeline.forgetting.versions import Versions, find_versions, runs_in_folder, runs_on_server, shows_them
from ocuflow.pipeline.loading import open_registry
from ocuflow.pipeline.orchestration.remote import RemoteFolder
from ocuflow.pipeline.orchestration.shared_features import FOLDER as FEATURES
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.store import Registry

MLFLOW = "MLflow"
PREFECT = "Prefect"


@dataclass(frozen=True)
class InRegistry:
    registry: Registry | None = None
    versions: Versions = field(default_factory=Versions)
    galleries: list[ArtifactRepository] = field(default_factory=list)  # the runs whose heatmaps show them


@dataclass(frozen=True)
class Plan:
    patient: Patient
    erasures: dict[str, Erasure]  # by dataset
    objects: Objects
    findings: Findings
    features: list[Path]
    remote_features: dict[str, list[str]]  # by remote
    mlflow: InRegistry
    unreachable: list[str]  # what has failed so far, so that the command must be run again


def remote_place(name: str) -> str:
    return f"the DVC remote {name}"


@contextmanager
def reaching(place: str, unreachable: list[str]) -> Iterator[None]:
    """Note a place that fails, and go on with the others."""
    try:
        yield
    except (TransientError, MlflowException):
        unreachable.append(place)


def make_plan(
    workspace: Workspace,
    repo: Repo,
    objects: Objects,
    patient: Patient,
    rosters: Mapping[str, Roster],
    recorded: Collection[str],
) -> Plan:
    """Return what is left to delete, or raise an error if that would harm somebody else or the present version.

    `recorded` has the digests in the record of identities.
    """
    erasures = _plan_erasures(workspace, patient, rosters)
    traces = _all_traces(workspace, patient.traces, erasures)
    files = [path for path in files_to_search(workspace) if traces.are_in(path, dataset_of(workspace, path))]
    outputs = in_use(repo, objects)
    folders = [folder_of(workspace, name) for name in patient.images]
    exports = [output.hash_info.value for output in outputs if Path(output.fs_path) in folders]
    findings = scan(workspace, objects, traces, Leads(patient.objects, exports, recorded))
    for output, md5s in outputs.items():
        if not output.exists and not md5s.isdisjoint(findings.doomed):
            raise OcuflowError(f"{output} has the patient, and is not here to be rewritten; run `dvc pull` first")

    unreachable = list(map(remote_place, objects.unreachable))
    mlflow = InRegistry()
    with reaching(MLFLOW, unreachable):
        mlflow = _search_registry(workspace, traces)

    local_features = list((workspace.cache / FEATURES).glob("*/*.npy"))
    remote_features = {name: RemoteFolder(workspace.root, FEATURES, name).sizes() for name in objects.remotes}
    digests = set(patient.features)
    if local_features or any(remote_features.values()) or objects.unreachable:
        stored = [pixels for path in files for pixels in traces.pixels_in(path)]
        forms = {dataset.preprocessing for dataset in workspace.config.datasets.values()}
        originals = _originals(patient, erasures)
        digests |= feature_digests([*stored, *findings.pixels], originals, forms | mlflow.versions.preprocessings)

    in_dvc = any(listing.get(GALLERY) in findings.holding for listing in findings.listings.values())
    patient = replace(
        patient,
        traces=traces,
        features=frozenset(digests),
        objects=frozenset(findings.doomed),
        is_shown=patient.is_shown or in_dvc or bool(mlflow.galleries) or any(path.name == GALLERY for path in files),
        unread=patient.unread | {name: erasure.unread for name, erasure in erasures.items() if erasure.unread},
    )
    plan = Plan(
        patient=patient,
        erasures=erasures,
        objects=objects,
        findings=findings,
        features=[path for path in local_features if path.stem in digests],
        remote_features={
            name: [file for file in held if Path(file).stem in digests] for name, held in remote_features.items()
        },
        mlflow=mlflow,
        unreachable=unreachable,
    )
    counts = Counter(patient.counts) | Counter(_count(workspace, plan, files))  # the higher of each, and no zeros
    return replace(plan, patient=replace(patient, counts=dict(counts)))


def _search_registry(workspace: Workspace, traces: Traces) -> InRegistry:
    if not workspace.server and not workspace.registry.exists():
        return InRegistry()
    registry = open_registry(workspace)
    versions = find_versions(registry, traces)
    if not traces.was_tested:  # galleries have only test images
        return InRegistry(registry, versions)
    runs = runs_in_folder(workspace.registry) + (runs_on_server(registry) if workspace.server else [])
    return InRegistry(registry, versions, [run for run in runs if shows_them(run, traces)])


def _plan_erasures(workspace: Workspace, patient: Patient, rosters: Mapping[str, Roster]) -> dict[str, Erasure]:
    erasures = {}
    for name, roster in rosters.items():
        # An archive's rows are numbered anew, so after a kill a name alone could be somebody else's.
        present = set(zip(roster.images.image, roster.images.digest, strict=True))
        images = {image for image, _ in present.intersection(patient.images.get(name, ()))}
        if images:
            erasures[name] = plan_erasure(roster, images)
            with erased_view(workspace, name, erasures[name]):
                pass  # which shows that the others' rows stay as they are
    return erasures


def _all_traces(workspace: Workspace, traces: Traces, erasures: Mapping[str, Erasure]) -> Traces:
    """Return the traces with the files that the datasets lose, and with the names that tasks give their images."""
    mentions: Mentions = traces.mentions
    digests = set(traces.digests)
    names = set(traces.names)
    for erasure in erasures.values():
        root = erasure.roster.source.root
        mentions |= erasure.mentions
        names |= {(image, "") for image in erasure.images}  # a missing image may have no patient
        # Empty masks are all alike, so their digest says nothing.
        files = [file for file in (*erasure.files, *erasure.rewritten) if not marked_by(file)]
        digests |= {file_digest(root / file) for file in files if (root / file).stat().st_size} - traces.shared
    traces = replace(traces, digests=frozenset(digests), names=frozenset(names), mentions=mentions)
    for path in workspace.task("").glob("*/images.parquet"):
        table = read_table(path)
        traces = traces if table is None else traces.with_names_in(table)
    return traces


def _originals(patient: Patient, erasures: Mapping[str, Erasure]) -> list[Path]:
    """Return their image files, less those whose features another patient has too."""
    paths = [Path(path) for path in patient.paths]
    for erasure in erasures.values():
        paths += [erasure.roster.source.root / file for file in erasure.files if file in erasure.images]
    return [path for path in paths if path.exists() and file_digest(path) not in patient.traces.shared]


def _count(workspace: Workspace, plan: Plan, files: list[Path]) -> dict[str, int]:
    counts = {}
    for name, erasure in plan.erasures.items():
        counts[f"Files of {name}"] = len(erasure.files)
        counts[f"Rows in the tables of {name}"] = sum(map(len, erasure.rows.values()))
        counts[f"Images in the archives of {name}"] = sum(map(len, erasure.members.values()))
    doomed = plan.findings.doomed
    counts |= {
        "Photographs in the service, with their answers and grades": len(plan.patient.photographs),
        "Files under work/ that lose their rows or pictures": len(files),
        "Files of features": len(plan.features),
        "Logs that name them": len(logs_naming(workspace, plan.patient.traces.mentions)),
        f"Galleries of heatmaps that show them in {MLFLOW}": len(plan.mlflow.galleries),
        "Versions of folders in DVC, which can no longer be checked out": sum(one.endswith(LISTING) for one in doomed),
        "Objects in DVC's cache": len(doomed & plan.objects.cached),
    }
    for name, held in plan.objects.on_remotes.items():
        counts[f"Objects on {remote_place(name)}"] = len(doomed & held)
        counts[f"Files of features on {remote_place(name)}"] = len(plan.remote_features[name])
    return counts
