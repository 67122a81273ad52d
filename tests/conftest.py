import gc
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

gc.set_threshold(200_000)  # as the command line does

# Whatever the developer's shell points at, tests reach only the servers that they start.
ADDRESSES = ("AWS_", "MLFLOW_", "PREFECT_", "DVC_EXP", "OCUFLOW_RECORDS")
for name in [name for name in os.environ if name.startswith(ADDRESSES)]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["PATH"] += os.pathsep + str(Path(__file__).parents[1] / ".tools" / "bin")

from support import S3, run_stages, sample_workspace  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("OCUFLOW_TEST_DATA")):
        pytest.skip("set OCUFLOW_TEST_DATA to a folder of real images, as in docs/development.md")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A workspace whose task `sample` has version 1 as its champion. Tests that change it use `workspace`."""
    root = sample_workspace(tmp_path_factory.mktemp("trained"))
    assert "is now champion" in run_stages(root)
    return root


@pytest.fixture
def workspace(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "workspace", symlinks=True)


@pytest.fixture
def client(service):
    """An HTTP client of a server that runs the test module's `service`."""
    from serving import running  # slow to import

    with running(service) as server:
        yield server.client


@pytest.fixture(scope="session")
def program():
    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed; run `make tools`")
        return path

    return find


@pytest.fixture(scope="session")
def s3(program, tmp_path_factory):
    program("weed")
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server
