"""The models that `ocuflow compare` is asked about: a task's versions, and others by their folder or name."""

from dataclasses import dataclass
from pathlib import Path

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.inference.card import Card
from ocuflow.inference.model import Model
from ocuflow.inference.package import CARD
from ocuflow.pipeline.loading import MODEL_NAME, load_model, open_registry
from ocuflow.pipeline.versions import Package, open_version
from ocuflow.pipeline.workspace import Workspace
from ocuflow.registry.store import CHAMPION, FORGOTTEN, Registry

NEWEST = 4  # versions shown beside the champion, unless some are named


@dataclass(frozen=True)
class Entrant:
    key: int | str  # its version's number, or what the user typed
    model: Model
    package: Package
    aliases: tuple[str, ...] = ()

    @property
    def card(self) -> Card:
        return self.model.card


@dataclass(frozen=True)
class Field:
    """All the entrants, which have the same findings."""

    task: str
    entrants: list[Entrant]  # the task's own versions first
    workspace: Workspace | None = None  # these two only if the task is the workspace's
    registry: Registry | None = None
    notes: tuple[str, ...] = ()

    @property
    def reference(self) -> Entrant:
        """This is the champion, or else the first."""
        return next((entrant for entrant in self.entrants if CHAMPION in entrant.aliases), self.entrants[0])


def find_entrants(first: str, others: list[str], needs_task: bool) -> Field:
    """Return the models that the arguments of `compare` stand for. `first` is a task or a model."""
    workspace = Workspace.find()
    if (workspace and first in workspace.config.tasks) or not _is_model(first):
        return _of_task(first, others)
    entrants = [_load(name) for name in dict.fromkeys([first, *others])]
    task = entrants[0].card.task
    _require_same_findings(entrants)
    if not needs_task:
        return Field(task, entrants)

    settings = workspace.config.tasks.get(task) if workspace else None
    if workspace is None or settings is None or settings.spec != entrants[0].card.spec:
        raise OcuflowError(
            f"there is no task {task} with these findings here, and so no test set; "
            "name a task first, or give labelled images with --on PATH --format FORMAT"
        )
    workspace.require_upgraded()
    return Field(task, entrants, workspace, open_registry(workspace))


def _of_task(task: str, named: list[str]) -> Field:
    workspace = Workspace.here()
    if task not in workspace.config.tasks:
        raise OcuflowError(f"params.yaml has no task {task!r}; {suggest(task, workspace.config.tasks)}")
    registry = open_registry(workspace)
    aliases = registry.aliases(task)
    own = [name for name in named if name.isdecimal() or name in aliases or not _is_model(name)]
    foreign = [name for name in dict.fromkeys(named) if name not in own]

    numbers = {int(registry.version(task, which).version) for which in own}
    if not named:
        numbers = set(list(registry.versions(task))[-NEWEST:])
    champion = registry.champion(task)
    if champion and not own:
        numbers.add(champion)

    entrants = []
    for number in sorted(numbers):
        version = open_version(registry, registry.version(task, number))
        own_aliases = tuple(sorted(name for name in aliases if aliases[name] == number))
        entrants.append(Entrant(number, version.model, version, own_aliases))
    entrants += [_load(name) for name in foreign]

    spec = workspace.config.tasks[task].spec
    fitting = [entrant for entrant in entrants if entrant.card.spec == spec]
    unfit = [entrant.key for entrant in entrants if entrant.card.spec != spec]
    if not fitting or (named and unfit):
        raise OcuflowError(f"{task}: expected versions with the task's present findings, which {unfit} do not have")
    notes = tuple(f"Version {number} has other findings and is left out." for number in unfit)
    marked = [number for number in sorted(numbers) if FORGOTTEN in registry.version(task, number).tags]
    notes += tuple(f"Version {number} has learned from a patient who has since been forgotten." for number in marked)
    return Field(task, fitting, workspace, registry, notes)


def _is_model(name: str) -> bool:
    """Return whether an argument is a folder, or a name such as `TASK@alias`."""
    parts = MODEL_NAME.fullmatch(name)
    return Path(name).is_dir() or not parts or parts["task"] != name


def _load(name: str) -> Entrant:
    if Path(name).is_dir() and not (Path(name) / CARD).exists():
        raise OcuflowError(f"{name} holds no model; to compare on the images in it, say --on {name} --format FORMAT")
    model = load_model(name)
    return Entrant(name, model, Package(model.folder))


def _require_same_findings(entrants: list[Entrant]) -> None:
    first = entrants[0]
    for entrant in entrants:
        if entrant.card.spec != first.card.spec:
            raise OcuflowError(
                f"{entrant.key} and {first.key} have different findings, or tell them from different eyes; "
                "judge each with `ocuflow evaluate`"
            )
