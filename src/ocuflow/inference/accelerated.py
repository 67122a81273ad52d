"""A model that asks a quicker stand-in for its network, such as a copy on a GPU, and holds it to the package.

Thresholds were fitted on the packaged network, and a stand-in rounds otherwise. So the packaged network answers every
image whose decision the difference could change, and the stand-in is dropped once checks show that it is too large.
"""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from ocuflow.core.parallel import CORES
from ocuflow.core.task_spec import TaskSpec
from ocuflow.inference.card import Card
from ocuflow.inference.decisions import decide, is_disease, photo_grade
from ocuflow.inference.decoding.images import ImageSource
from ocuflow.inference.familiarity import is_familiar
from ocuflow.inference.model import ImageResult, Model, NetworkOutput

# How far a finding's calibrated log-odds may be from the package's. Those of the default int8 network move by about
# 0.2 when one pixel changes by one level, so no other arithmetic can follow them more closely.
FP32_TOLERANCE = 0.02
INT8_TOLERANCE = 0.4
MAX_TYPICAL_GAP = 0.6  # of the tolerance, for a finding's root mean square over the checked images
MAX_SINGLE_GAP = 2.5  # of the tolerance
FIRST_CHECKS = 32  # images that go through both networks
CHECK_EVERY = 50  # of the later ones
MIN_IMAGES = 100 * CORES  # fewer are graded in less time than PyTorch and CUDA take to start

StandIn = Callable[[np.ndarray], np.ndarray]  # from a network's input to its logits


class AcceleratedModel(Model):
    """`open_stand_in` may take seconds, and is called once it pays. `warn` is told why a stand-in is dropped."""

    def __init__(self, model: Model, open_stand_in: Callable[[], StandIn | None], warn: Callable[[str], None]) -> None:
        vars(self).update(vars(model))
        self.stand_in: StandIn | None = None
        self.tolerance = FP32_TOLERANCE if model.card.precision == "fp32" else INT8_TOLERANCE
        self._open_stand_in = open_stand_in
        self._warn = warn
        self._has_started = False
        self._lock = threading.Lock()
        self._count = itertools.count()  # of the graded images
        self._num_checked = 0
        self._squared_gaps = np.zeros(len(model.card.spec.findings))  # summed over the checked images

    def start(self) -> None:
        """Open the stand-in, unless that has been tried."""
        with self._lock:
            if not self._has_started:
                self.stand_in = self._open_stand_in()
                self._has_started = True

    def read_all(self, sources: Iterable[ImageSource]) -> Iterator[ImageResult]:
        remaining = iter(sources)
        first = list(itertools.islice(remaining, MIN_IMAGES))
        if len(first) == MIN_IMAGES:
            self.start()
        return super().read_all(itertools.chain(first, remaining))

    def read(self, source: ImageSource) -> ImageResult:
        if self.stand_in is None:
            return super().read(source)
        result = self.read_with(self._stand_in_or_package, source)
        if result.framed is None or result.logits is None or result.status != "ok":  # no logit decides anything
            return result

        number = next(self._count)
        is_close_call = could_be_decided_otherwise(self.card, result, self.tolerance)
        if not (is_close_call or number < FIRST_CHECKS or number % CHECK_EVERY == 0):
            return result
        logits, activation_maps = self.network(self.network_input(result.framed))
        scores = self.card.calibration.scores(self.card.spec, np.stack([logits, result.logits]))
        gaps = np.abs(scores[0] - scores[1])
        self._judge(gaps)
        if self.stand_in is not None and not is_close_call and gaps.max() <= self.tolerance:
            return result  # so that a row is the same whether or not it was checked
        return replace(result, logits=logits, activation_maps=activation_maps)

    def _judge(self, gaps: np.ndarray) -> None:
        """Count one more checked image, and drop the stand-in if it or all of them are too far from the package."""
        with self._lock:
            self._num_checked += 1
            self._squared_gaps += gaps**2
            typical_gap = np.sqrt(self._squared_gaps.max() / max(self._num_checked, FIRST_CHECKS))
        cases = ("on one image", gaps.max(), MAX_SINGLE_GAP), ("on average", typical_gap, MAX_TYPICAL_GAP)
        for where, gap, share in cases:
            limit = share * self.tolerance
            if gap > limit:
                self._drop(f"its log-odds were {gap:.3g} from the package's {where}, and {limit:.3g} is allowed")

    def _stand_in_or_package(self, pixels: np.ndarray) -> NetworkOutput:
        stand_in = self.stand_in
        if stand_in is not None:
            try:
                logits = stand_in(pixels)
                if np.isfinite(logits).all():
                    return logits, ()
                self._drop("its logits were not finite")
            except Exception as error:  # a full or failing GPU raises many types
                self._drop(f"it failed ({type(error).__name__})")
        return self.network(pixels)

    def _drop(self, reason: str) -> None:
        with self._lock:
            if self.stand_in is not None:
                self.stand_in = None
                self._warn(reason)


def could_be_decided_otherwise(card: Card, result: ImageResult, tolerance: float) -> bool:
    """Return whether moving a graded image's log-odds by `tolerance` can change its decision or the findings named."""
    assert result.logits is not None
    assert result.quality is not None
    spec = card.spec
    calibration = card.calibration
    scores = calibration.scores(spec, result.logits[None]) + tolerance * _directions(spec)
    photos = np.full(len(scores), photo_grade(result.quality))
    familiar = is_familiar(calibration, np.array([result.signature])).repeat(len(scores))
    decisions = decide(spec, calibration, spec.probabilities(scores), photos, familiar)
    outcomes = decisions.decision, decisions.positive, decisions.predicted, decisions.hidden
    return any((outcome != outcome[0]).any() for outcome in outcomes)


def _directions(spec: TaskSpec) -> np.ndarray:
    """Return rows of signs: none, and each way in which some findings can gain on all others.

    Those are one finding, the diseases, or the grades up to a cut.
    """
    count = len(spec.findings)
    signs = 2 * np.vstack([np.eye(count), is_disease(spec), np.tri(count)]) - 1
    return np.vstack([np.zeros(count), signs, -signs])
