"""The parts of the flows that need no Prefect server, on a real DVC repository of small shell stages."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import COMMIT
from ruamel.yaml import YAML
from support import ocuflow, shell, wait_for

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.pipeline.orchestration.clone import Clone, open_clone
from ocuflow.pipeline.orchestration.processes import run_dvc
from ocuflow.pipeline.orchestration.stages import run_stage, stage_graph, stale_stages, wait_for_dvc
from ocuflow.pipeline.workspace.dvc import COMMAND
from ocuflow.pipeline.workspace.forgotten import LIST_FILE

FAILING_COMMAND = """
import sys
from ocuflow import cli
from ocuflow.core.errors import OcuflowError, TransientError

@cli.app.command()
def fail():
    print("Error: a line that only looks like one")
    raise {error}

sys.argv[1:] = ["fail"]
cli.main()
"""


@pytest.fixture
def root(tmp_path):
    ocuflow("init", tmp_path)
    (tmp_path / "dvc.lock").unlink(missing_ok=True)
    return tmp_path


def write_stages(root, **stages):
    YAML().dump({"stages": stages}, root / "dvc.yaml")


def test_a_stage_runs_once_and_only_its_own_output_is_passed_on(root):
    write_stages(
        root,
        clock={"cmd": "true", "always_changed": True},
        first={"cmd": "echo one | tee one.txt && echo S0001.jpg >&2", "outs": ["one.txt"]},
        second={"cmd": "cp one.txt two.txt", "deps": ["one.txt"], "outs": ["two.txt"]},
    )
    graph = stage_graph(root)
    assert [(name, set(stage.upstream), stage.always_changed) for name, stage in graph.items()] == [
        ("clock", set(), True),
        ("first", set(), False),
        ("second", {"first"}, False),
    ]
    lines = []
    assert run_stage(root, "first", lines.append)
    assert "S0001.jpg" in (root / "work/cache/logs/first.log").read_text()
    assert not run_stage(root, "first", lines.append)
    assert lines == ["one"]
    assert stale_stages(root, "first", "second") == {"second"}


@pytest.mark.parametrize(
    ("error", "kind", "reason"),
    [
        ("OcuflowError('too few\\npatients', private=False)", OcuflowError, "too few\npatients"),
        ("OcuflowError('S0001.jpg is broken')", OcuflowError, None),
        ("OSError(28, 'No space left on device')", TransientError, "[Errno 28] No space left on device"),
        ("KeyError('S0001.jpg')", OcuflowError, None),
    ],
)
def test_a_stage_tells_the_kind_of_its_failure_and_only_a_public_message(root, error, kind, reason):
    (root / "fail.py").write_text(FAILING_COMMAND.format(error=error))
    write_stages(root, work={"cmd": "python fail.py"})
    with pytest.raises(OcuflowError) as failure:
        run_stage(root, "work", print)
    log = root / "work/cache/logs/work.log"
    assert failure.type is kind
    if reason:
        assert str(failure.value) == f"work: {reason}"
    else:
        assert str(failure.value) == f"work: see {log} on the worker"
        assert "S0001.jpg" in log.read_text()


def test_a_killed_stage_may_pass_whatever_it_failed_of_before(root):
    (root / "fail.py").write_text(FAILING_COMMAND.format(error="OcuflowError('no', private=False)"))
    write_stages(root, work={"cmd": "python fail.py"})
    with pytest.raises(OcuflowError, match="work: no"):
        run_stage(root, "work", print)
    write_stages(root, work={"cmd": "kill -9 $$"})
    with pytest.raises(TransientError, match="on the worker"):
        run_stage(root, "work", print)


def test_dvcs_own_errors_stay_on_the_worker(root):
    with pytest.raises(TransientError) as failure:
        run_dvc(root, "add", "S0001.jpg")
    assert "S0001" not in str(failure.value)
    assert "S0001.jpg" in (root / "work/cache/logs/dvc-add.log").read_text()


def test_only_a_default_remote_counts(root):
    shell("dvc remote add '(default)' /elsewhere", root)
    assert not Clone(root).has_remote
    shell("dvc remote add --local --default store /elsewhere", root)
    assert Clone(root).has_remote


def test_waiting_outlasts_a_repro_and_does_it_no_harm(root):
    stages = {"step0": {"cmd": "touch started && until [ -e go ]; do sleep 0.1; done && touch 0", "outs": ["0"]}}
    for step in range(1, 8):  # between stages, DVC needs back the lock that the waiters keep trying
        stages[f"step{step}"] = {"cmd": f"sleep 0.3 && touch {step}", "deps": [str(step - 1)], "outs": [str(step)]}
    write_stages(root, **stages)
    is_waiting = threading.Semaphore(0)

    def stages_done_after_waiting():
        wait_for_dvc(root, lambda _: is_waiting.release())
        return set(YAML().load(root / "dvc.lock")["stages"])

    with subprocess.Popen([*COMMAND, "repro"], cwd=root) as repro, ThreadPoolExecutor() as pool:
        try:
            wait_for((root / "started").exists)
            waiters = [pool.submit(stages_done_after_waiting) for _ in range(3)]
            assert all(is_waiting.acquire(timeout=60) for _ in waiters)
        finally:
            (root / "go").touch()
    assert repro.returncode == 0
    assert [waiter.result() for waiter in waiters] == [set(stages)] * 3


def test_a_killed_repro_is_not_waited_for(root):
    write_stages(root, work={"cmd": "kill -9 $PPID", "outs": ["out"]})
    assert subprocess.run([*COMMAND, "repro"], cwd=root).returncode == -9
    assert "out" in (root / ".dvc/tmp/rwlock").read_text()
    wait_for_dvc(root, pytest.fail)


def test_a_worker_gets_the_datasets_and_weights_that_were_pushed(root, tmp_path_factory, monkeypatch):
    for folder in "data/clinic", "weights/start":
        (root / folder).mkdir(parents=True)
        (root / folder / "file").write_text(folder)
    remote = tmp_path_factory.mktemp("remote")
    shell(f"dvc add data/clinic weights/start && dvc remote add --default store {remote} && dvc push && {COMMIT}", root)
    monkeypatch.setenv("OCUFLOW_REPOSITORY", root.as_uri())  # a URL, so that the clone shares no cache
    monkeypatch.setenv("OCUFLOW_WORKDIR", str(tmp_path_factory.mktemp("worker")))
    with open_clone() as clone:
        clone.check_out_latest()
        clone.pull()
        for folder in "data/clinic", "weights/start":
            assert (clone.root / folder / "file").read_text() == folder


def test_a_worker_removes_its_idle_clones_once_a_patient_is_forgotten(root, tmp_path_factory, monkeypatch):
    worker = tmp_path_factory.mktemp("worker")
    monkeypatch.setenv("OCUFLOW_REPOSITORY", root.as_uri())
    monkeypatch.setenv("OCUFLOW_WORKDIR", str(worker))
    with open_clone() as busy:
        with open_clone() as reused, open_clone() as idle:
            for clone in busy, reused, idle:
                clone.check_out_latest()
        (root / LIST_FILE).parent.mkdir(exist_ok=True)
        (root / LIST_FILE).write_text("outs: [{path: forgotten.list}]")
        shell(COMMIT, root)
        with open_clone() as clone:
            clone.check_out_latest()
    assert sorted(worker.glob("clone-*/")) == [busy.root, reused.root]

    with open_clone() as clone:  # the one that was busy, which spares the one that is clean
        clone.check_out_latest()
    assert sorted(worker.glob("clone-*/")) == [busy.root, reused.root]
