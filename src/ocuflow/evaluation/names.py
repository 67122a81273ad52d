"""Which metrics there are. A name alone is the whole task's metric; `name/finding` is one finding's."""

from ocuflow.core.task_spec import ODIR_FINDINGS, TaskSpec

RATES = ("accuracy", "balanced_accuracy", "precision", "sensitivity", "specificity", "f1", "jaccard", "kappa")
LOWER_IS_BETTER = ("brier", "calibration_error")
WHOLE_TASK_ONLY = ("quadratic_kappa", "challenge_score")


def metric_names(spec: TaskSpec) -> list[str]:
    """Return the names of the metrics that apply to a task."""
    names = ["auc", *RATES, *LOWER_IS_BETTER]
    if spec.kind == "multilabel" and spec.healthy is not None:
        names += ["auc_vs_normal", "balanced_accuracy_vs_normal"]
    if spec.kind == "ordinal":
        names += ["quadratic_kappa"]
    if spec.kind == "multilabel" and set(spec.findings) == set(ODIR_FINDINGS):
        names += ["challenge_score"]
    return names


def main_metric(spec: TaskSpec) -> str:
    """Return the metric by which epochs and champions are chosen, unless a task names another."""
    names = metric_names(spec)
    return next(name for name in ("quadratic_kappa", "auc_vs_normal", "auc") if name in names)
