"""Which metrics there are. A name alone is the whole task's metric; `name/finding` is one finding's."""

from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec
from ocuflow.evaluation.health import can_be_healthy

RATES = ("accuracy", "balanced_accuracy", "precision", "sensitivity", "specificity", "f1", "jaccard", "kappa")
CALIBRATION_ERRORS = ("brier", "calibration_error")
DECISION_RATES = {
    "false_alarms": "Healthy eyes referred",
    "missed": "Diseased eyes cleared",
    "diseased_referred": "Diseased eyes referred",
    "healthy_cleared": "Healthy eyes cleared",
    "review": "Images left for review",
    "retake": "Images sent for a retake",
}
OF_HEALTHY_EYES = ("false_alarms", "healthy_cleared")
LOWER_IS_BETTER = (*CALIBRATION_ERRORS, "false_alarms", "missed", "review", "retake")
WHOLE_TASK_ONLY = ("quadratic_kappa", "challenge_score", *DECISION_RATES)


def metric_names(spec: TaskSpec) -> list[str]:
    """Return the names of the metrics that apply to a task."""
    names = ["auc", *RATES, *CALIBRATION_ERRORS]
    if spec.kind == "multilabel" and spec.healthy is not None:
        names += ["auc_vs_normal", "balanced_accuracy_vs_normal"]
    if spec.kind == "ordinal":
        names += ["quadratic_kappa"]
    if spec.kind == "multilabel" and set(spec.findings) == set(ODIR_FINDINGS):
        names += ["challenge_score"]
    names += [name for name in DECISION_RATES if can_be_healthy(spec) or name not in OF_HEALTHY_EYES]
    return names


def main_metric(spec: TaskSpec) -> str:
    """Return the metric by which epochs and champions are chosen, unless a task names another."""
    names = metric_names(spec)
    return next(name for name in ("quadratic_kappa", "auc_vs_normal", "auc") if name in names)
