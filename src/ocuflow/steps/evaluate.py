"""Calibrate a trained run on validation data, score the test split, and package the model."""

import numpy as np
import pandas as pd

from ocuflow.data.manifest import SPLITS
from ocuflow.data.task import TaskData
from ocuflow.evaluation.bootstrap import intervals
from ocuflow.evaluation.metrics import estimate, selection_score
from ocuflow.evaluation.summary import Evaluation, case_counts, slice_results
from ocuflow.explain.gallery import write_gallery
from ocuflow.fitting import Job
from ocuflow.frames import write_csv
from ocuflow.models import restore_model
from ocuflow.registry.evidence import Evidence
from ocuflow.registry.packaging import runtime_name, write_package
from ocuflow.report.figures import roc_points, write_figures
from ocuflow.runtime.card import Card
from ocuflow.storage import read_json, write_json
from ocuflow.terminal import out
from ocuflow.training.gpus import claim_gpus
from ocuflow.workspace import Workspace


@claim_gpus(1, "auto")
def run(workspace: Workspace, name: str) -> None:
    settings = workspace.config.runs[name]
    data, training = TaskData.read(workspace.task(settings.task)), read_json(workspace.weights(name) / "training.json")
    info, question, parameters = data.info, data.info.question, training["lineage"]["parameters"]
    job, weights = Job(workspace, data, parameters), workspace.weights(name) / "weights.safetensors"
    network = restore_model(parameters["model"], question.outputs, job.size, parameters["options"], weights)
    wanted = read_json(workspace.task(settings.task).with_suffix(".json"))
    calibration, val, test = job.answers(network, wanted["sensitivity"])
    evaluation = Evaluation(
        metric=info.metric,
        selection=selection_score(val, info.metric),
        validation=estimate(val),
        test=intervals(test),
        images={split: len(data.split(split)) for split in SPLITS},
        patients={split: data.split(split).patient.nunique() for split in SPLITS},
        cases=case_counts(test),
        slices=slice_results(test, data.split("test"), info.metric),
        history=training["history"],
    )
    card = Card(
        task=settings.task,
        run=workspace.config.alias(name),
        question=question,
        preprocessing=info.preprocessing,
        image_size=job.size,
        traits=info.traits,
        calibration=calibration,
        architecture=parameters["model"],
        options=parameters["options"],
        caveats=info.caveats,
        lineage=training["lineage"],
        runtime=runtime_name(),
    )
    seen = data.images.digest[data.images.split != "test"]
    evidence = Evidence(np.array(seen, "S32"), np.array(data.split("test").digest, "S32"), test.probabilities)

    folder, results = workspace.model(name), workspace.results("runs", name)
    write_gallery(network, job.examples("test"), test, folder / "heatmaps")
    write_figures(test, pd.DataFrame(evaluation.history), folder / "figures")
    write_csv(pd.DataFrame(evaluation.history), results / "curves.csv")
    write_csv(roc_points(test), results / "roc.csv")
    write_package(folder / "package", card, network, weights, evaluation, evidence)
    figures = {"val": evaluation.validation, "test": {key: found.value for key, found in evaluation.test.items()}}
    rounded = {split: {k: round(v, 4) for k, v in values.items() if "/" not in k} for split, values in figures.items()}
    write_json(results / "metrics.json", rounded | ({"caveat": " ".join(info.caveats)} if info.caveats else {}))
    out.print(f"{name}: {info.metric} {evaluation.selection:.3f} on validation, {evaluation.test[info.metric]} on test")
