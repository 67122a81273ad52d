"""Calibrate a trained run on validation data, score the test split, and package the model."""

import numpy as np
import pandas as pd
from safetensors.torch import load_file

from ocuflow.data.manifest import SPLITS
from ocuflow.data.task import TaskData
from ocuflow.evaluation.bootstrap import intervals
from ocuflow.evaluation.calibration import calibrate
from ocuflow.evaluation.metrics import estimate, selection_score
from ocuflow.evaluation.scored import Scored
from ocuflow.evaluation.summary import Evaluation, case_counts, slice_results
from ocuflow.explain.gallery import write_gallery
from ocuflow.frames import write_csv
from ocuflow.models import create_model
from ocuflow.registry.evidence import Evidence
from ocuflow.registry.packaging import runtime_name, write_package
from ocuflow.report.figures import roc_points, write_figures
from ocuflow.runtime.card import Card
from ocuflow.steps.train import examples
from ocuflow.storage import read_json, write_json
from ocuflow.terminal import out
from ocuflow.training.gpus import claim_gpus
from ocuflow.training.hardware import choose_hardware
from ocuflow.training.trainer import predict_logits
from ocuflow.workspace import Workspace


@claim_gpus(1, "auto")
def run(workspace: Workspace, name: str) -> None:
    settings = workspace.config.runs[name]
    data, training = TaskData.read(workspace.task(settings.task)), read_json(workspace.weights(name) / "training.json")
    info, question, parameters = data.info, data.info.question, training["lineage"]["parameters"]
    size, weights = parameters["image_size"], workspace.weights(name) / "weights.safetensors"
    network = create_model(parameters["model"], question.outputs, size, **parameters["options"])
    network.load_state_dict(load_file(weights))

    hardware = choose_hardware(precision="fp32")  # as the packaged model computes
    held_out = {split: examples(workspace, data, split, size) for split in ("val", "test")}
    logits = {split: predict_logits(network, images, hardware) for split, images in held_out.items()}
    wanted = read_json(workspace.task(settings.task).with_suffix(".json"))
    calibration = calibrate(question, logits["val"], held_out["val"].targets, wanted["sensitivity"])
    val, test = (
        Scored.of(question, calibration, data.split(split).patient.to_numpy(), images.targets, logits[split])
        for split, images in held_out.items()
    )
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
        image_size=size,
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
    write_gallery(network, held_out["test"], test, folder / "heatmaps")
    write_figures(test, pd.DataFrame(evaluation.history), folder / "figures")
    write_csv(pd.DataFrame(evaluation.history), results / "curves.csv")
    write_csv(roc_points(test), results / "roc.csv")
    write_package(folder / "package", card, network, weights, evaluation, evidence)
    figures = {"val": evaluation.validation, "test": {key: found.value for key, found in evaluation.test.items()}}
    rounded = {split: {k: round(v, 4) for k, v in values.items() if "/" not in k} for split, values in figures.items()}
    write_json(results / "metrics.json", rounded | ({"caveat": " ".join(info.caveats)} if info.caveats else {}))
    out.print(f"{name}: {info.metric} {evaluation.selection:.3f} on validation, {evaluation.test[info.metric]} on test")
