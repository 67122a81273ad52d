"""Read a dataset, check every image, split by patient, and stop if the result is unfit to train on."""

from ocuflow.core.console import out
from ocuflow.core.frames import write_csv, write_parquet
from ocuflow.core.storage import write_json
from ocuflow.data.checking import check
from ocuflow.data.lesions import read_lesion_annotations
from ocuflow.data.manifest import OK, usable
from ocuflow.pipeline.datasets.records import read_dataset, version_identities
from ocuflow.pipeline.datasets.update import staging_of
from ocuflow.pipeline.workspace import Workspace
from ocuflow.reporting.audit import print_audit, write_audit_page


def run(workspace: Workspace, name: str) -> None:
    staging_of(workspace, name).recover()
    workspace = Workspace(workspace.root)  # recovery may have changed its parameters
    dataset = workspace.config.datasets[name]
    folder = workspace.dataset(name)
    ingested = read_dataset(workspace, name)
    checked = check(ingested, dataset.limits, f"datasets.{name}.limits")

    print_audit(checked)
    write_audit_page(checked, name, folder / "audit.html")
    write_csv(ingested.manifest[ingested.manifest.status != OK], folder / "left_out.csv")
    out.print(f"Details: {folder.relative_to(workspace.root)}/audit.html and left_out.csv")
    checked.require_valid()

    version_identities(workspace, ingested.identities)
    write_parquet(ingested.manifest, folder / "manifest.parquet")
    images = usable(ingested.manifest)
    write_json(folder / "digests.json", sorted(set(images.digest)))  # all that preprocessing depends on
    unions = {label: definition.any_of for label, definition in dataset.derived.items()}
    lesions = read_lesion_annotations(ingested.source, images, dataset.preprocessing, unions)
    write_json(folder / "marks.json", lesions)
    write_json(folder / "labels.json", sorted(ingested.source.labels))
    description = {
        "traits": ingested.traits,
        "caveats": ingested.caveats,
        "sample": ingested.generated,
        "split": None if ingested.given_split else dataset.split,
    }
    write_json(folder / "dataset.json", description)
    write_json(workspace.results("datasets", f"{name}.json"), checked.audit)
