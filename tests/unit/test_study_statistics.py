import numpy as np
import pytest
from scipy import special
from support import make_predictions

from ocuflow.models import MODELS
from ocuflow.models.pcr import Variant
from ocuflow.pipeline.config import Run, read_yaml
from ocuflow.studies.settings import SHIPPED, Study
from ocuflow.studies.significance import holm, paired_difference


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_studies_are_valid(path):
    study = Study(**read_yaml(path))
    for settings in study.rows.values():
        run = Run(task="any", **study.base | {k: v for k, v in settings.items() if k not in ("paper", "question")})
        assert run.model in MODELS
        assert set(settings.get("paper", {})) <= set(study.metrics)
        if run.model.startswith("pcrnet"):
            Variant(**run.options)


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_luck_with_seeds_is_not_taken_for_a_better_method(monkeypatch):
    monkeypatch.setattr("ocuflow.evaluation.bootstrap.resample.__defaults__", (None, 100))
    rng, truth = np.random.default_rng(0), np.arange(300) % 3 == 0

    def p_value(advantage):
        hardness = rng.normal(size=300)
        one, other = (
            [
                make_predictions(
                    truth, special.expit((level + rng.normal(0, 0.2)) * truth + hardness + rng.normal(0, 0.3, 300))
                )
                for _ in range(3)
            ]
            for level in (1.2 + advantage, 1.2)
        )
        return paired_difference(one, other, "auc")[1]

    assert np.mean([p_value(0) < 0.05 for _ in range(150)]) <= 0.08
    assert np.mean([p_value(1.2) < 0.05 for _ in range(30)]) >= 0.7


def test_two_perfect_rows_may_still_differ_on_other_patients():
    def interval(patients):
        truth = np.arange(patients) % 2
        perfect = [make_predictions(truth, truth)]
        found, p_value = paired_difference(perfect, perfect, "auc")
        assert (found.value, p_value) == (0, 1)
        return found

    assert interval(20).low < interval(200).low < 0 < interval(200).high < interval(20).high
