"""Which metrics there are. A name alone is the whole task's figure; `name/finding` is one finding's."""

from ocuflow.runtime.question import Question

ODIR_FINDINGS = ("normal", "diabetes", "glaucoma", "cataract", "amd", "hypertension", "myopia", "other")

RATES = ("accuracy", "balanced_accuracy", "precision", "sensitivity", "specificity", "f1", "jaccard", "kappa")
LOWER_IS_BETTER = ("brier", "calibration_error")
WHOLE_TASK_ONLY = ("quadratic_kappa", "challenge_score")


def metric_names(question: Question) -> list[str]:
    names = ["auc", *RATES, *LOWER_IS_BETTER]
    if question.kind == "multilabel" and question.healthy is not None:
        names += ["auc_vs_normal", "balanced_accuracy_vs_normal"]
    if question.kind == "ordinal":
        names += ["quadratic_kappa"]
    if question.kind == "multilabel" and set(question.findings) == set(ODIR_FINDINGS):
        names += ["challenge_score"]
    return names


def main_metric(question: Question) -> str:
    """What checkpoints and champions are chosen by, unless a task names another."""
    names = metric_names(question)
    return next(name for name in ("quadratic_kappa", "auc_vs_normal", "auc") if name in names)
