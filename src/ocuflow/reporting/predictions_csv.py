"""predictions.csv: a table of predictions for users' own analyses. It names patients, so it stays under work/."""

import numpy as np
import pandas as pd

from ocuflow.core.task_spec import UNKNOWN
from ocuflow.data.confounds import sources_of
from ocuflow.evaluation.calibration import apply_readout
from ocuflow.evaluation.predictions import Predictions
from ocuflow.inference.calibration import Calibration
from ocuflow.inference.familiarity import thresholds_for

PREDICTIONS_CSV = "predictions.csv"
IMAGE_COLUMNS = ["image", "patient", "group", "split", "site", "eye", "age", "sex"]


def predictions_frame(predictions: Predictions, calibration: Calibration, model: str) -> pd.DataFrame:
    """Return a row per image and finding. Unknown truths and missing answers are empty."""
    spec = predictions.spec
    rows = np.arange(len(predictions)).repeat(len(spec.findings))
    y_true = pd.Series(predictions.y_true.ravel(), dtype="Int8")
    answered = predictions.answered.ravel()

    frame = predictions.images[IMAGE_COLUMNS].iloc[rows].reset_index(drop=True)
    frame["status"] = predictions.status[rows]
    frame["finding"] = np.tile(spec.findings, len(predictions))
    frame["truth"] = y_true.where(y_true != UNKNOWN)
    frame["logit"] = spec.scores(apply_readout(predictions.logits, calibration.readout)).ravel()
    frame["probability"] = predictions.probabilities.ravel()
    frame["positive"] = pd.Series(predictions.positive.ravel(), dtype="boolean").where(answered)
    frame["threshold"] = np.where(answered, thresholds_for(calibration, predictions.familiar).ravel(), np.nan)
    frame["model"] = model
    frame["decision"] = predictions.decision[rows]
    frame["quality"] = predictions.quality[rows]
    frame["predicted"] = pd.Series(predictions.y_pred.ravel(), dtype="boolean").where(answered)
    frame["familiar"] = predictions.familiar[rows]
    frame["dataset"] = predictions.images.dataset.to_numpy()[rows] if "dataset" in predictions.images else ""
    frame["source"] = sources_of(predictions.images)[rows]
    return frame
