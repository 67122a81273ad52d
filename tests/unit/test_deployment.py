import pytest
from prefect.flows import load_flow_from_entrypoint
from support import REPOSITORY

from ocuflow.core.errors import OcuflowError
from ocuflow.pipeline.config import read_yaml
from ocuflow.pipeline.orchestration.deployment import with_entrypoint, with_shard_deployments
from ocuflow.pipeline.orchestration.shards import count_shards


def test_a_workspace_names_no_code_and_each_deployment_gets_the_flow_of_its_name():
    settings = read_yaml(REPOSITORY / "prefect.yaml")
    assert "pull" not in settings
    names = []
    for deployment in with_shard_deployments(settings["deployments"]):
        assert deployment.keys().isdisjoint({"entrypoint", "pull"})
        flow = load_flow_from_entrypoint(with_entrypoint(deployment)["entrypoint"])
        names.append(f"{flow.name}/{deployment['name']}")
    assert names == [f"{name}/{name}" for name in ("retrain", "train", "score", "monitor", "encode", "score-shard")]


def test_shards_run_on_their_senders_pool_unless_they_are_listed():
    listed = [
        {"name": "retrain", "work_pool": {"name": "cpu"}},
        {"name": "score", "work_pool": {"name": "clinic"}},
        {"name": "encode", "work_pool": {"name": "large"}},
    ]
    assert with_shard_deployments(listed) == [*listed, {"name": "score-shard", "work_pool": {"name": "clinic"}}]


@pytest.mark.parametrize(("images", "workers", "shards"), [(0, 4, 1), (1999, 4, 1), (3500, 4, 3), (10**6, 1, 1)])
def test_no_shard_is_smaller_than_is_worth_a_worker(images, workers, shards):
    assert count_shards(images, workers, min_shard_size=1000) == shards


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
