"""The schema of params.yaml."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, StringConstraints, model_validator
from ruamel.yaml import YAML, YAMLError

from ocuflow.core.errors import OcuflowError, suggest
from ocuflow.core.schema import Section, parse
from ocuflow.core.task_spec import Kind, TaskSpec
from ocuflow.data.settings import Dataset, Preprocess
from ocuflow.evaluation.gate_settings import EACH, Gates
from ocuflow.evaluation.names import LOWER_IS_BETTER, WHOLE_TASK_ONLY, metric_names
from ocuflow.monitoring.settings import Monitoring
from ocuflow.training.recipe import Recipe

# Names become DVC stages, folders, MLflow models and aliases.
NAME_PATTERN = r"^[a-z][a-z0-9_-]{0,79}$"
Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
RESERVED_ALIAS = r"champion|latest|v\d+"


class Sample(Section):
    patients: PositiveInt
    seed: int = Field(0, ge=0)


class Task(Section):
    dataset: str
    kind: Kind
    findings: tuple[str, ...] = Field(min_length=1)
    against: str | None = None  # the label of healthy eyes; a binary task then learns from those and its finding's
    auxiliary: tuple[str, ...] = ()  # labels that networks also learn, but that are never answered or gated
    sensitivity: float | None = Field(None, gt=0, lt=1)  # each threshold is set to reach it on validation data
    max_false_alarms: float = Field(0.1, gt=0, lt=1)  # the share of healthy eyes that may be referred
    max_missed: float = Field(0.1, gt=0, lt=1)  # the share of diseased eyes that may be cleared
    int8: bool = True  # package networks in eight bits where validation data shows no loss
    gates: Gates = Gates()

    @property
    def spec(self) -> TaskSpec:
        return TaskSpec(self.kind, self.findings, self.against)

    def has_logit_for(self, label: str) -> bool:
        """Return whether the task's networks learn a label by itself, and not as one class among others."""
        return label in self.auxiliary or (self.kind == "multilabel" and label in self.findings)

    @model_validator(mode="after")
    def _check_findings(self) -> Self:
        if len(set(self.findings)) < len(self.findings):
            raise ValueError("findings: expected each once")
        if self.kind == "binary" and (len(self.findings) > 1 or self.against in self.findings):
            raise ValueError("a binary task has one finding, which is not its `against` label")
        if self.kind != "binary" and len(self.findings) < 2:
            raise ValueError(f"a {self.kind} task needs two or more findings")
        if self.kind != "binary" and self.against:
            _expect("against", self.against, self.findings)
        if self.spec.exclusive and self.sensitivity:
            raise ValueError(f"sensitivity: a {self.kind} task predicts one class, and has no threshold to set")
        return self

    @model_validator(mode="after")
    def _check_auxiliary(self) -> Self:
        for label in self.auxiliary:
            if label in self.findings or self.auxiliary.count(label) > 1:
                raise ValueError(f"auxiliary: expected each once, and none of the findings, found {label!r}")
        return self

    @model_validator(mode="after")
    def _check_gates(self) -> Self:
        metrics = metric_names(self.spec)
        higher_is_better = [name for name in metrics if name not in LOWER_IS_BETTER]
        _expect("gates.metric", self.gates.metric_for(self.spec), higher_is_better)

        floors = list(self.gates.floors_for(self.spec))
        for external_floors in self.gates.outside.values():
            floors += external_floors
        metrics_of_findings = [name for name in metrics if name not in WHOLE_TASK_ONLY]
        for floor in floors:
            _expect("gates: metric", floor.metric, metrics_of_findings if floor.finding else metrics)
            _expect("gates: finding", floor.finding or EACH, (EACH, *self.findings))
        return self


class Source(Section):
    """A source is a further dataset that a task draws on."""

    task: str
    dataset: str
    train_only: bool = False  # all its images are trained on, and none validates or tests


class Run(Recipe):
    """Any key of a recipe may stand here too, and overrides the recipe's."""

    task: str
    model: str
    recipe: str
    weights: str | None = None  # a timm model or a local file; none trains from scratch
    options: dict[str, Any] = {}  # for the network


class Blend(Section):
    """A blend is an ensemble that averages two or more runs of its task."""

    task: str
    runs: tuple[str, ...]


class Share(Section):
    """A share answers a binary task with the best model of a task on the same dataset that has learned it too."""

    task: str
    source: str


class Tracking(Section):
    uri: str | None = None


class Config(Section):
    mlflow: Tracking = Tracking()
    monitoring: Monitoring = Monitoring()
    samples: dict[Name, Sample] = {}
    datasets: dict[Name, Dataset] = {}
    tasks: dict[Name, Task] = {}
    sources: dict[Name, Source] = {}
    runs: dict[Name, Run] = {}
    blends: dict[Name, Blend] = {}
    shares: dict[Name, Share] = {}
    recipes: dict[Name, Recipe] = {}

    @model_validator(mode="after")
    def _check_tasks(self) -> Self:
        for name, task in self.tasks.items():
            _expect(f"tasks.{name}.dataset", task.dataset, self.datasets)
            for external in task.gates.outside:
                _expect(f"tasks.{name}.gates.outside", external, self.datasets.keys() - {task.dataset})
        return self

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        for name, source in self.sources.items():
            _expect(f"sources.{name}.task", source.task, self.tasks)
            _expect(f"sources.{name}.dataset", source.dataset, self.datasets)
            task = self.tasks[source.task]
            if self.datasets_of(source.task).count(source.dataset) > 1:
                raise ValueError(f"sources.{name}: {source.task} draws on {source.dataset} already")
            if source.dataset in task.gates.outside:
                raise ValueError(
                    f"sources.{name}: {source.dataset} is in the task's gates.outside; keep one of the two"
                )
            expected = self.datasets[task.dataset].modality
            found = self.datasets[source.dataset].modality
            if found != expected:
                raise ValueError(f"sources.{name}: expected {expected} images as in {task.dataset}, found {found}")
        return self

    @model_validator(mode="after")
    def _check_runs(self) -> Self:
        for name, run in self.runs.items():
            _expect(f"runs.{name}.task", run.task, self.tasks)
            _expect(f"runs.{name}.recipe", run.recipe, self.recipes)
            stored_size = self.datasets[self.tasks[run.task].dataset].preprocess.size
            if run.image_size and run.image_size > stored_size:
                raise ValueError(
                    f"runs.{name}.image_size: expected at most its dataset's preprocess.size, {stored_size}"
                )
            recipe = self.recipe_of(name)
            if recipe.batch_size < 2 * recipe.processes:
                raise ValueError(f"runs.{name}: expected a batch_size of two or more for each process")
        return self

    @model_validator(mode="after")
    def _check_teachers(self) -> Self:
        teachers = {name: self.recipe_of(name).teacher for name in self.runs}
        for name, teacher in teachers.items():
            untaught = [
                other for other in self.runs if self.runs[other].task == self.runs[name].task and not teachers[other]
            ]
            if teacher and teacher not in untaught:
                raise ValueError(
                    f"runs.{name}.teacher: expected a run of its task that has no teacher itself, found {teacher!r}; "
                    "name one, or remove the key"
                )
        return self

    @model_validator(mode="after")
    def _check_blends(self) -> Self:
        for name, blend in self.blends.items():
            _expect(f"blends.{name}.task", blend.task, self.tasks)
            runs_of_task = [key for key, run in self.runs.items() if run.task == blend.task]
            for run in blend.runs:
                _expect(f"blends.{name}.runs", run, runs_of_task)
            if len(blend.runs) < 2 or len(set(blend.runs)) < len(blend.runs):
                raise ValueError(f"blends.{name}.runs: expected two or more different runs, found {list(blend.runs)}")
        return self

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        binary_tasks = [name for name, task in self.tasks.items() if task.kind == "binary"]
        for name, share in self.shares.items():
            _expect(f"shares.{name}.task", share.task, binary_tasks)
            _expect(f"shares.{name}.source", share.source, self.tasks_answering(share.task))
        return self

    @model_validator(mode="after")
    def _check_aliases(self) -> Self:
        names = [*self.runs, *self.blends, *self.shares]
        for name in names:
            task = self.entries[name].task
            alias = self.alias(name)
            aliases_of_task = [self.alias(other) for other in self.runs_of(task)]
            if re.fullmatch(RESERVED_ALIAS, alias) or names.count(name) > 1 or aliases_of_task.count(alias) > 1:
                raise ValueError(f"runs.{name}: the alias {task}@{alias} is taken; rename the run")
        return self

    @property
    def entries(self) -> dict[str, Run | Blend | Share]:
        """These are the runs, blends and shares by name. Each gives a model that may become its task's champion."""
        return {**self.runs, **self.blends, **self.shares}

    def sources_of(self, task: str) -> list[Source]:
        """Return a task's further datasets, in the order of their names."""
        return sorted((one for one in self.sources.values() if one.task == task), key=lambda source: source.dataset)

    def datasets_of(self, task: str) -> list[str]:
        """Return the names of the datasets that a task draws on, the main one first."""
        return [self.tasks[task].dataset, *(source.dataset for source in self.sources_of(task))]

    def stored_forms(self, dataset: str) -> list[Preprocess]:
        """Return a dataset's own preprocessing, and that of every task that draws on it, each once."""
        tasks = [self.tasks[source.task] for source in self.sources.values() if source.dataset == dataset]
        forms = {self.datasets[name].preprocess for name in [dataset, *(task.dataset for task in tasks)]}
        return sorted(forms, key=lambda form: (form.size, form.clahe))

    def tasks_answering(self, name: str) -> list[str]:
        """Return the tasks whose models can answer a binary task too. They have its main dataset."""
        wanted = self.tasks[name]
        return [
            key
            for key, task in self.tasks.items()
            if task.dataset == wanted.dataset and task.has_logit_for(wanted.findings[0])
        ]

    def recipe_of(self, name: str) -> Recipe:
        """Return a run's recipe, with the keys that the run overrides."""
        run = self.runs[name]
        overrides = {key: getattr(run, key) for key in run.model_fields_set & Recipe.model_fields.keys()}
        return self.recipes[run.recipe].model_copy(update=overrides)

    def runs_of(self, task: str) -> list[str]:
        """Return the names of a task's runs, blends and shares."""
        return [name for name, entry in self.entries.items() if entry.task == task]

    def alias(self, run: str) -> str:
        """Return a run's name within its task: `pcrnet18` for the run `odir-pcrnet18` of the task `odir`."""
        return run.removeprefix(f"{self.entries[run].task}-") or run


def _expect(key: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{key}: unknown name {value!r}; {suggest(value, choices)}")


def load_config(path: Path) -> Config:
    return parse(Config, read_yaml(path) or {}, f"{path.name}: ")


def read_yaml(source: Path | str) -> Any:
    """Return the values in a YAML file, or in a string of YAML."""
    try:
        return YAML(typ="safe").load(source)
    except YAMLError as error:
        raise OcuflowError(f"{getattr(source, 'name', source)}: {' '.join(str(error).split())}") from None
