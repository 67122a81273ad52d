"""The hyperparameters of a training."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from ocuflow.core.schema import Section


class Recipe(Section):
    epochs: PositiveInt = 10
    lr: PositiveFloat = 1e-3
    batch_size: int = Field(32, ge=2)
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    weight_decay: float = Field(0.0, ge=0)
    schedule: Literal["cosine", "constant", "paper"] = "cosine"
    loss: Literal["integrated", "cross_entropy", "balanced_softmax", "focal", "ldam"] = "integrated"
    loss_lambda: float = Field(0.5, ge=0, le=1)  # Integrated Loss: 0 is cross-entropy, 1 balanced softmax
    ordinal_weight: float = Field(1.0, ge=0)  # of the loss at the cuts between grades, in an ordinal task
    auxiliary_weight: float = Field(1.0, ge=0)  # of the mean loss on auxiliary labels, beside that on the findings
    balance: bool = False  # draw every class equally often
    freeze: tuple[str, ...] = ()  # submodules that keep their starting weights
    image_size: int | None = Field(None, ge=16)  # by default the dataset's, and never more
    start_size: int | None = Field(None, ge=16)  # images grow from this side to their full one
    patience: PositiveInt = 5  # epochs without a better validation score before stopping
    augment: dict[str, dict[str, Any]] = {}  # albumentations transforms and their arguments, in order
    folds: int | None = Field(None, ge=2)  # of the training patients; the folds' networks become one ensemble
    teacher: str | None = None  # another run of the task, whose answers are learned beside the labels
    teacher_weight: float = Field(1.0, ge=0)
    teacher_temperature: PositiveFloat = 2.0
    warm_start: bool = True  # a retraining may go on from the run's last weights
    warm_replay: PositiveFloat = 6.0  # old images for each new one
    warm_lr: PositiveFloat = 0.1  # as a share of `lr`
    seed: NonNegativeInt = 0
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    processes: PositiveInt = 1  # the world size: processes share each batch, with a GPU each
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
