"""`ocuflow study`, `ocuflow folds` and `ocuflow models`."""

from typing import Annotated

import typer
from typer import Argument, Option

from ocuflow.core.errors import OcuflowError, suggest

app = typer.Typer()


@app.command()
def study(
    name: Annotated[str, Argument(metavar="NAME", help="A built-in study, one in studies/, or a YAML file.")],
    task: Annotated[str | None, Option(help="The task of params.yaml to run it on.")] = None,
    seeds: Annotated[int | None, Option(help="How many seeds to train each row with; by default 3.")] = None,
    folds: Annotated[int | None, Option(help="Score on this many folds instead of the test split.")] = None,
    outside: Annotated[str | None, Option(help="Score on this external dataset.")] = None,
    row: Annotated[list[str] | None, Option(help="Run only the named rows; the first is the baseline.")] = None,
    set: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Set a key of a run in every row.")] = None,
    estimate: Annotated[bool, Option("--estimate", help="Only say how long it would take.")] = False,
) -> None:
    """Train a grid of runs and compare them, with error bars. It resumes after a kill, and promotes nothing."""
    from ocuflow.core.schema import parse
    from ocuflow.pipeline.config import read_yaml
    from ocuflow.pipeline.workspace import Workspace
    from ocuflow.studies.settings import Study, find_study

    workspace = Workspace.here()
    path = find_study(workspace.root, name)
    given = {"task": task, "seeds": seeds, "folds": folds, "outside": outside}
    written = parse(Study, read_yaml(path), f"{path.name}: ").model_dump()
    settings = parse(Study, written | {key: value for key, value in given.items() if value is not None})
    for wanted in row or ():
        if wanted not in settings.rows:
            raise OcuflowError(f"{path.name} has no row {wanted!r}; {suggest(wanted, settings.rows)}")
    if row:
        settings = settings.model_copy(update={"rows": {wanted: settings.rows[wanted] for wanted in row}})
    overrides = {}
    for pair in set or ():
        key, _, value = pair.partition("=")
        overrides[key] = read_yaml(value)

    from ocuflow.studies.run import run_study

    run_study(workspace, path.stem, settings, overrides, estimate)


@app.command()
def folds(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Runs with `folds`; the first is the baseline.")],
    metric: Annotated[str | None, Option(help="Such as auc or auc/glaucoma; by default the main one.")] = None,
) -> None:
    """Compare runs by their out-of-fold predictions. It does not use the test split."""
    from ocuflow.pipeline.workspace import Workspace
    from ocuflow.studies.folds import compare_folds

    compare_folds(Workspace.here(), runs, metric)


@app.command()
def models(
    names: Annotated[list[str] | None, Argument(help="Models to list; by default, all the built-in ones.")] = None,
    image_size: Annotated[int, Option(min=1, help="The side of the input, in pixels.")] = 224,
    classes: Annotated[int, Option(min=1, help="The number of outputs.")] = 4,
) -> None:
    """List the networks, with their parameters and multiply-adds."""
    from ocuflow.core.console import progress
    from ocuflow.models import MODELS, create_model
    from ocuflow.models.cost import count_parameters_and_macs
    from ocuflow.reporting.tables import print_table

    def sizes(name: str) -> tuple[str, ...]:
        try:
            found = count_parameters_and_macs(create_model(name, classes, image_size), image_size)
        except (RuntimeError, AssertionError):
            return ("images too small", "")
        if found is None:
            return ("by its data", "")
        parameters, multiply_adds = found
        return (f"{parameters:,}", f"{multiply_adds / 1e9:.3f}")

    listed = names or MODELS
    rows = [(name, *sizes(name)) for name in progress(listed, "Counting", len(listed))]
    print_table(("Model", "Parameters", "Multiply-adds (G)"), rows)
