import pytest
from prefect.flows import load_flow_from_entrypoint
from support import REPOSITORY

from ocuflow.core.errors import OcuflowError
from ocuflow.pipeline.config import read_yaml
from ocuflow.pipeline.orchestration.deployment import with_entrypoint


def test_a_workspace_names_no_code_and_each_deployment_gets_the_flow_of_its_name():
    settings = read_yaml(REPOSITORY / "prefect.yaml")
    assert "pull" not in settings
    names = []
    for deployment in settings["deployments"]:
        assert deployment.keys().isdisjoint({"entrypoint", "pull"})
        flow = load_flow_from_entrypoint(with_entrypoint(deployment)["entrypoint"])
        names.append(f"{flow.name}/{deployment['name']}")
    assert names == ["retrain/retrain", "train/train", "score/score"]


def test_a_second_deployment_of_a_flow_names_it():
    nightly = with_entrypoint({"name": "nightly", "flow_name": "score", "parameters": {"model": "odir"}})
    assert load_flow_from_entrypoint(nightly["entrypoint"]).name == "score"
    assert nightly["parameters"] == {"model": "odir"}


def test_a_users_own_flow_is_left_as_it_is():
    own = {"name": "score", "entrypoint": "mine.py:score"}
    assert with_entrypoint(own) == own


def test_a_misspelt_name_is_refused():
    with pytest.raises(OcuflowError, match="did you mean 'retrain'"):
        with_entrypoint({"name": "retrian"})
