"""A model's whole life after promotion, under `ocuflow up` and in Chromium.

With OCUFLOW_TEST_DATA it is also played on real photographs. Its screens are saved in the test's folder, as `screens/`.
"""

import json
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pandas as pd
import pytest
from cluster import COMMIT, Prefect, Webhook, keep_one_quick_task, offline_checkout
from playwright.sync_api import expect
from review_pages import graders
from ruamel.yaml import YAML
from support import Service, free_port, fundus, ocuflow, read_csv, run_stages, save, shell, wait_for

from ocuflow.data.sample import generate
from ocuflow.data.sources.odir import findings_of
from ocuflow.pipeline.workspace.params import editing

PATIENTS = 120
FROM_NEW_CAMERA = 24  # photographs


@dataclass
class Clinic:
    task: str
    disease: str
    export: Path
    eyes: pd.DataFrame  # `image`, `patient`, `eye` and the true `labels`
    new_camera: list[Path]


def generated_clinic(folder):
    generate(folder / "export", PATIENTS)
    eyes = read_csv(folder / "export/labels.csv")[["image", "patient", "eye", "labels"]]
    eyes["labels"] = eyes.labels.str.contains("exudates").map({True: "exudates", False: "normal"})
    cut_off = [save(folder / f"new/{seed}.jpg", fundus(seed)[32:-32]) for seed in range(FROM_NEW_CAMERA)]
    (folder / "export/boxes.csv").unlink()
    return Clinic("sample-clinic", "exudates", folder / "export", eyes, cut_off)


def real_clinic(folder, data):
    """Return ODIR's myopic patients and twice as many healthy ones, with IDRiD as the new camera."""
    table = read_csv(next((data / "odir5k").rglob("full_df.csv"))).drop_duplicates("ID").sample(frac=1, random_state=0)
    files = {path.name: path for path in (data / "odir5k").rglob("*.jpg")}
    rows = []
    for _, patient in table.iterrows():
        for side in "Left", "Right":
            labels = ";".join(findings_of(patient[f"{side}-Diagnostic Keywords"]))
            if labels in ("normal", "myopia") and patient[f"{side}-Fundus"] in files:
                rows.append((patient[f"{side}-Fundus"], f"S{int(patient.ID):05d}", side.lower(), labels))
    eyes = pd.DataFrame(rows, columns=["image", "patient", "eye", "labels"])
    pairs = eyes.groupby("patient").labels.agg(" ".join)
    myopic = pairs[pairs == "myopia myopia"].sample(PATIENTS // 2, random_state=0)
    healthy = pairs[pairs == "normal normal"].sample(PATIENTS, random_state=0)
    eyes = eyes[eyes.patient.isin([*myopic.index, *healthy.index])].reset_index(drop=True)
    (folder / "export").mkdir()
    for image in eyes.image:
        shutil.copyfile(files[image], folder / "export" / image)
    new_camera = sorted((data / "idrid-grades").rglob("*.jpg"))[:FROM_NEW_CAMERA]
    return Clinic("clinic", "myopia", folder / "export", eyes, new_camera)


def workspace_with_a_misled_champion(root, clinic):
    """Commit a workspace whose champion has learned from swapped labels, and return the eyes that have them."""
    eyes = clinic.eyes
    splits = ["train", "test", "train", "val", "test", "train"]
    eyes = eyes.assign(split=[splits[number % len(splits)] for number in pd.factorize(eyes.patient)[0]])
    swapped = eyes.labels.map({"normal": clinic.disease, clinic.disease: "normal"})
    eyes.assign(labels=swapped.mask(eyes.split == "test", eyes.labels)).to_csv(
        clinic.export / "labels.csv", index=False
    )

    ocuflow("init", root)
    ocuflow("data", "add", clinic.task, clinic.export, "--format", "table", cwd=root)
    keep_one_quick_task(root, clinic.task, epochs=8)
    with editing(root / "params.yaml") as params:
        del params["datasets"][clinic.task]["split"]
        gates = {"floors": [{"metric": "auc", "min": 0.8}], "max_shortcuts": None, "max_refused": 0.1, "max_retakes": 1}
        params["tasks"][clinic.task].update(findings=[clinic.disease], against="normal", int8=False, gates=gates)
        params["monitoring"] = {"retrain": True}
    settings = YAML().load(root / "prefect.yaml")
    for deployment in settings["deployments"]:  # the test sets the times
        deployment.pop("schedules", None)
    YAML().dump(settings, root / "prefect.yaml")
    shell(COMMIT, root)
    assert "was rejected" in run_stages(root)
    ocuflow("promote", clinic.task, 1, "--force", "--reason", "to be corrected", cwd=root)
    return eyes[eyes.split != "test"]


def scheduled_run(prefect, name):
    """Give a deployment a daily schedule that is about to fall due, and return once its run has completed."""
    deployment = prefect.deployments()[name]["id"]
    soon = datetime.now(UTC) + timedelta(seconds=15)
    schedule = {"interval": timedelta(days=1).total_seconds(), "anchor_date": soon.isoformat()}
    prefect.http.post(f"/deployments/{deployment}/schedules", json=[{"schedule": schedule}]).raise_for_status()
    first = wait_for(lambda: prefect.runs(name), what="the scheduler")[0]
    assert first["auto_scheduled"]
    prefect.completed(first["id"])


def post(server, path, **stated):
    return (
        server.post("/predict", content=path.read_bytes(), params={"name": path.name, **stated})
        .raise_for_status()
        .json()
    )


def settle_a_dispute(sign_in, url, clinic, patient, show):
    """Have two graders differ on one of a patient's eyes, and a third decide that both eyes are diseased."""
    first, second, third = (sign_in(url, name) for name in ("First", "Second", "Third"))
    first.look_at("worklist")
    show(first, "worklist")
    first.start("worklist", f"Patient {patient}")
    show(first, "first grader")
    first.grade(clinic.disease)
    first.grade(clinic.disease)
    first.wait_until_saved()

    second.start("second")
    show(second, "second grader")
    second.grade("normal")
    second.grade(clinic.disease)
    second.expect_end()

    third.start("adjudication")
    show(third, "adjudication")
    third.grade(clinic.disease)
    third.expect_end()
    first.find(patient)
    expect(first.eye.locator("td:last-child")).to_have_text(["Awaiting second", "Disputed", "Adjudicated"])
    show(first, "history")
    return first


@pytest.mark.parametrize("images", ["generated", "real"])
def test_the_daily_loop(images, program, request, tmp_path):
    is_real = images == "real"
    clinic = real_clinic(tmp_path, request.getfixturevalue("real_data")) if is_real else generated_clinic(tmp_path)
    task = clinic.task
    root = tmp_path / "workspace"
    mislabelled = workspace_with_a_misled_champion(root, clinic)
    training = mislabelled[mislabelled.split == "train"]
    patient = training.groupby("patient").labels.agg(set).eq({clinic.disease}).idxmax()

    ports = {name: free_port() for name in ("--port", "--prefect-port", "--mlflow-port")}
    url = f"http://127.0.0.1:{ports['--port']}"
    prefect = Prefect(f"http://127.0.0.1:{ports['--prefect-port']}")
    log = tmp_path / "up.log"
    env = offline_checkout(tmp_path / "attempts.log") | {
        "OCUFLOW_SAMPLE_CLEARED": 1,
        "PREFECT_WORKER_QUERY_SECONDS": 3,
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": 3,
    }
    command = ["ocuflow", "up", *(f"{option}={port}" for option, port in ports.items())]

    def show(grader, name):
        number = len(list(tmp_path.glob("screens/*")))
        grader.page.screenshot(path=tmp_path / "screens" / f"{number} {name}.png", full_page=name == "monitor")

    with (
        Webhook() as webhook,
        Service(command, log, env | {"OCUFLOW_WEBHOOK_URL": webhook.url}, cwd=root) as up,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as server,
        graders(program("chromium")) as sign_in,
    ):
        wait_for(lambda: "Ctrl+C" in log.read_text() or up.process.poll(), 600, "ocuflow up")
        assert up.process.poll() is None, log.read_text()
        wait_for(lambda: server.get("/health").is_success, what="the champion to be served")

        # Photographs are posted, two graders disagree on one, and a third decides.
        own = mislabelled.patient == patient
        other = mislabelled[~own].iloc[0]
        post(server, clinic.export / other.image, patient=other.patient, eye=other.eye)
        ocuflow("grades", "settings", task, "--twice", 1, cwd=root)
        for eye in mislabelled[own].itertuples():
            assert post(server, clinic.export / eye.image, patient=patient, eye=eye.eye)["model"] == f"{task}/1"
        grader = settle_a_dispute(sign_in, url, clinic, patient, show)

        # The other patients are corrected in a table, and a scheduled run learns from it all.
        for eye in mislabelled[~own].itertuples():
            post(server, clinic.export / eye.image, patient=eye.patient, eye=eye.eye)
        corrections = pd.concat([mislabelled[~own].assign(grader=name) for name in ("First", "Second")])
        corrections["image"] = corrections.image.str.removeprefix("images/")
        corrections[["image", "labels", "grader"]].to_csv(tmp_path / "grades.csv", index=False)
        ocuflow("grades", "import", task, tmp_path / "grades.csv", "--blind", cwd=root)
        scheduled_run(prefect, "retrain")
        assert [event["event"] for event in webhook.events] == ["promoted"], prefect.logs()
        assert f"{len(mislabelled)} images relabelled" in prefect.logs()

        # The service switches, and now refers the patient whom it had been taught to clear.
        wait_for(lambda: server.get("/health").json()["model"] == f"{task}/2", what="the new champion")
        answers = [post(server, clinic.export / image, patient=patient) for image in mislabelled.image[own]]
        assert {answer["model"] for answer in answers} == {f"{task}/2"}
        assert "refer" in [answer["images"][0]["decision"] for answer in answers]

        # A new camera raises one alert, which asks for a retraining. No worker is there to take it.
        for number, path in enumerate(clinic.new_camera):
            post(server, path, patient=f"N{number:05d}")
        prefect.call("PATCH", f"/deployments/{prefect.deployments()['retrain']['id']}", work_pool_name="gpu")
        scheduled_run(prefect, "monitor")
        [alert] = [event for event in webhook.events if event["event"] == "alert"]
        assert alert["kind"] == "new camera"
        assert len([run for run in prefect.runs("retrain") if not run["auto_scheduled"]]) == 1
        assert "a new camera" in prefect.artifacts()[f"monitor-{task}"]
        grader.page.goto(f"{url}/monitor")
        expect(grader.page.locator("#alerts li")).to_contain_text(["a new camera"])
        expect(grader.page.locator("#agreement")).to_contain_text(f"{task}/1")
        show(grader, "monitor")

        # The patient is forgotten, and nobody else.
        def answers_on_record():
            weeks = json.loads(ocuflow("monitor", task, "--json", cwd=root).out)["weeks"]
            return sum(week["answers"] for week in weeks if week["source"] == "all sources")

        before = answers_on_record()
        receipt = ocuflow("data", "forget", patient, "--yes", cwd=root).out
        (tmp_path / "screens" / "receipt.txt").write_text(receipt)
        assert answers_on_record() == before - 4
        kept = [image for image in clinic.eyes.image if (root / "data" / task / image).exists()]
        assert kept == clinic.eyes.image[clinic.eyes.patient != patient].tolist()
        grader.look_at("history")
        grader.page.get_by_role("searchbox").fill(patient)
        with grader.page.expect_response("**/review/list"):
            grader.page.keyboard.press("Enter")
        expect(grader.page.locator("#rows a")).to_have_count(0)
        show(grader, "forgotten")

        published = [prefect.logs(), str(webhook.events), receipt]
        published += [text for text in prefect.artifacts().values() if not text.startswith("data:")]
        assert not [text for text in published if "S00" in text or "N000" in text]
    assert (tmp_path / "attempts.log").read_text() == ""
