"""The records, on SQLite and on PostgreSQL."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta, timezone
from functools import partial

import httpx
import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from cluster import COMMIT, offline_checkout, start_postgres, start_script
from serving import photo, photo_pixels, submit, tiny_model
from sqlalchemy import create_engine, func, make_url, select, text, update
from streams import WIDE, Clinic
from support import REPOSITORY, free_port, read_csv, save, save_dicom, shell, wait_for
from support import ocuflow as cli

from ocuflow.core.errors import OcuflowError, TransientError
from ocuflow.data.inspection import inspect_images
from ocuflow.monitoring.report import monitor
from ocuflow.monitoring.settings import Monitoring
from ocuflow.records import accounts, grading_tables, monitoring_tables  # noqa: F401
from ocuflow.records.answers import lottery_number
from ocuflow.records.location import FOLDER_VARIABLE, URL_VARIABLE, has_records
from ocuflow.records.photographs import delete_photographs
from ocuflow.records.schema import Answer, Base, Photograph, Token, Version, now
from ocuflow.records.store import MIGRATIONS, REVISION, open_at, open_records
from ocuflow.server.service import Service


@pytest.fixture(scope="module")
def postgres(program, tmp_path_factory):
    """The server's URL, without a database."""
    program("initdb")
    password = secrets.token_hex(8)
    with ExitStack() as stack:
        address = start_postgres(stack, tmp_path_factory.mktemp("postgres"), password)
        yield f"postgresql+psycopg2://ocuflow:{password}@{address}"


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    """The URL of an empty database, or None for the folder's own."""
    if request.param == "sqlite":
        return None
    server = request.getfixturevalue("postgres")
    name = f"test_{secrets.token_hex(4)}"
    engine = create_engine(f"{server}/records", isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.execute(text(f"CREATE DATABASE {name}"))
    engine.dispose()
    return f"{server}/{name}".replace("+psycopg2", "")


@pytest.fixture
def service(tmp_path, url):
    records = open_at(tmp_path / "l'œil %20 #1?", url)
    yield Service(records, "eyes", tiny_model(tmp_path / "model"))
    records.engine.dispose()


def rows(records, table):
    with records.read() as session:
        return session.scalars(select(table)).all()


def kept_files(records):
    return [path for path in records.path("").rglob("*") if path.is_file()]


def test_the_migrations_give_the_schema(service):
    assert ScriptDirectory(MIGRATIONS).get_current_head() == REVISION
    with service.records.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "records_version"})
        assert compare_metadata(context, Base.metadata) == []


def test_records_of_a_later_release_are_refused(service, url):
    with service.records.write() as session:
        session.execute(text("UPDATE records_version SET version_num = '9999'"))
    with pytest.raises(OcuflowError, match="later release"):
        open_at(service.records.folder, url)


def test_many_may_open_new_records_and_send_one_picture_at_once(tmp_path, url):
    model = tiny_model(tmp_path / "model")
    content = photo(0)

    def open_and_submit(_):
        records = open_at(tmp_path / "records", url)
        submit(Service(records, "eyes", model), "1_left.png", content)
        records.engine.dispose()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(open_and_submit, range(6)))
    records = open_at(tmp_path / "records", url)
    assert [len(rows(records, table)) for table in (Photograph, Answer, Version)] == [1, 6, 1]
    assert len(kept_files(records)) == 1


def test_every_database_gives_the_same_monitoring_report(service, tmp_path):
    reports = []
    for records in service.records, open_at(tmp_path / "reference"):
        clinic = Clinic(records)
        clinic.see(0, 40)
        clinic.see(1, 20, look=2)
        clinic.see(1, 15, wide=True)
        clinic.grade({"refer": 1, "review": 0, "clear": 0})
        reports.append(monitor(records, "eyes", Monitoring()))
    assert repr(reports[0].weeks) == repr(reports[1].weeks)
    assert {week.source: week.drift for week in reports[0].weeks}[WIDE] == "new camera"
    assert sorted(alert.kind for alert in reports[0].alerts) == ["drift", "new camera"]
    assert reports[0].standings[0].agreement.rates["sensitivity"].value == 1


def test_weeks_begin_on_monday_in_utc_and_a_few_unreadable_files_are_a_stream(service):
    for number, hours in enumerate([2, -2]):  # Monday's first hour, east and west of Greenwich
        time = datetime(2026, 3, 2, 0, 30, tzinfo=timezone(timedelta(hours=hours)))
        submit(service, "broken.jpg", bytes([number]), time)
    weeks = monitor(service.records, "eyes", Monitoring()).totals
    assert [(week.week, week.answers) for week in weeks] == [(date(2026, 2, 23), 1), (date(2026, 3, 2), 1)]
    assert {(week.decisions["retake"], week.drift) for week in weeks} == {(1, "too few")}


def test_an_answer_comes_back_as_it_was_recorded(service, tmp_path):
    time = datetime(2026, 3, 1, 0, 30, tzinfo=timezone(timedelta(hours=2)))
    submit(service, "017_OS.png", photo(0), time, site="North")
    [answer] = rows(service.records, Answer)
    [photograph] = rows(service.records, Photograph)
    [version] = rows(service.records, Version)
    assert (answer.version, answer.task, answer.decision, answer.positive) == (
        "eyes@blue",
        "eyes",
        "refer",
        ["glaucoma"],
    )
    assert answer.probabilities["glaucoma"] > 0.9
    assert (answer.time, answer.time.tzinfo) == (time, UTC)
    assert version.spec == service.model.card.spec
    assert (photograph.patient, photograph.patient_key, photograph.eye) == ("017", "17", "left")
    assert (photograph.site, photograph.scope) == ("North", "north")

    path = service.records.path(photograph.file)
    assert path.read_bytes() == photo(0)
    [in_dataset] = inspect_images(path.parent, [path.name], "fundus", None).metadata.itertuples()
    assert (photograph.digest, photograph.pixels) == (in_dataset.digest, in_dataset.pixels)
    assert photograph.signature.tobytes() == in_dataset.camera_signature


def test_a_picture_is_kept_once_for_each_patient_who_claims_it(service):
    nobodys = submit(service, "image.png", photo(0))
    guessed = submit(service, "7_left.bmp", photo(0, format="BMP"))
    stated = submit(service, "image.png", photo(0), patient="007", site="North")
    anothers = submit(service, "8_left.png", photo(0))
    assert nobodys.photograph_id == guessed.photograph_id == stated.photograph_id != anothers.photograph_id
    assert (stated.photograph.patient, stated.photograph.scope, stated.photograph.eye) == ("007", "north", "left")

    with service.records.write() as session:
        delete_photographs(service.records, session, [stated.photograph])
    assert [answer.id for answer in rows(service.records, Answer)] == [anothers.id]
    assert kept_files(service.records) == [service.records.path(anothers.photograph.file)]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_header_may_hold_any_text(service, tmp_path):
    identifier = "a\0b" + secrets.token_hex(4000)
    path = save_dicom(tmp_path / "x.dcm", photo_pixels(0), PatientID=identifier, Manufacturer="c\0d")
    photograph = submit(service, "\udce9.dcm", path.read_bytes()).photograph
    assert photograph.patient == identifier[-200:]


def test_a_purge_leaves_no_trace_of_a_deleted_patient(service, url):
    for seed in range(3):
        submit(service, f"zebra{seed}_left.png", photo(seed))
    with service.records.write() as session:
        delete_photographs(service.records, session, session.scalars(select(Photograph).filter_by(patient="zebra1")))
    assert service.records.purge() == (url is None)
    stored = b"".join(path.read_bytes() for path in service.records.folder.rglob("*") if path.is_file())
    assert b"zebra1" not in stored
    assert {photograph.patient for photograph in rows(service.records, Photograph)} == {"zebra0", "zebra2"}


def test_graders_get_every_referral_and_review_and_a_known_share_of_cleared_eyes(service):
    service.sample_cleared = 0.5
    for decision in "refer", "review":
        answer = submit(service, "image.png", photo(0, decision))
        assert (answer.decision, answer.sample_probability, answer.sampled) == (decision, 1, True)
    broken = submit(service, "image.png", b"broken")
    assert (broken.decision, broken.sampled, broken.photograph.file) == ("retake", False, None)

    cleared = [submit(service, "image.png", photo(seed % 6, "clear")) for seed in range(12)]
    assert {(answer.decision, answer.sample_probability) for answer in cleared} == {("clear", 0.5)}
    drawn = [answer.sampled for answer in cleared]
    assert drawn[:6] == drawn[6:]


def test_the_lottery_is_fair():
    numbers = np.array([lottery_number(f"{picture:032x}") for picture in range(20_000)])
    assert np.histogram(numbers, 10, (0, 1))[0] == pytest.approx(2000, abs=150)


def test_a_token_opens_its_account_until_it_expires_or_is_revoked(service):
    records = service.records
    first = accounts.add_account(records, " grader  one ")
    second = accounts.add_token(records, "Grader One", days=1)
    third = accounts.add_token(records, "grader one")
    assert accounts.account_of(records, second).name == "grader one"
    assert accounts.account_of(records, first[:-1]) is None
    assert not {first, second, third} & {token.digest for token in rows(records, Token)}
    with pytest.raises(OcuflowError, match="exists"):
        accounts.add_account(records, "GRADER ONE")

    with records.write() as session:
        session.execute(update(Token).where(Token.expires.is_not(None)).values(expires=now()))
    assert accounts.revoke_tokens(records, "grader one", number=1) == 1
    assert [bool(accounts.account_of(records, token)) for token in (first, second, third)] == [False, False, True]
    assert accounts.revoke_tokens(records, "grader one") == 1
    assert accounts.valid_tokens(records) == []


def test_score_writes_what_predict_writes_and_records_it(tmp_path, url, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, url or "")
    cli("init", tmp_path / "workspace")
    model = tiny_model(tmp_path / "model").folder
    images = tmp_path / "images"
    for number in range(18):
        save(images / f"{number // 2 + 1}_{'LR'[number % 2]}.png", photo_pixels(number, ("refer", "clear")[number % 2]))
    (images / "50_L.jpg").symlink_to("nowhere")
    cli("predict", model, images, "--out", tmp_path / "plain.csv", cwd=tmp_path / "workspace")
    assert has_records(tmp_path / "workspace") == bool(url)
    said = cli("shard", "score", model, images, "--out", tmp_path / "scored.csv", cwd=tmp_path / "workspace").out
    assert said == "Recorded 19 answers of eyes@blue.\n"
    assert (tmp_path / "scored.csv").read_text() == (tmp_path / "plain.csv").read_text()

    with open_records(tmp_path / "workspace").read() as session:
        recorded = session.execute(select(Photograph.name, Answer.decision).join(Answer).filter_by(origin="score"))
        assert dict(recorded.all()) == read_csv(tmp_path / "plain.csv").set_index("image").decision.to_dict()
        assert session.scalar(select(func.count(Photograph.patient_key.distinct()))) == 10
    assert "records" not in shell("git status --porcelain --untracked-files=all", tmp_path / "workspace").out


def test_records_outside_a_workspace_are_private_and_hidden_from_git(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shell("git init -q", tmp_path)
    assert open_records(None).folder == tmp_path / "ocuflow-records"
    assert (tmp_path / "ocuflow-records").stat().st_mode & 0o077 == 0
    assert shell("git status --porcelain", tmp_path).out == ""
    monkeypatch.setenv(FOLDER_VARIABLE, "elsewhere")
    assert open_records(tmp_path / "workspace").folder == tmp_path / "elsewhere"


def test_a_database_that_cannot_be_used_gives_a_reason_and_no_password(tmp_path):
    (tmp_path / "records.db").write_text("not a database" * 100)
    with pytest.raises(TransientError, match="not a database"):
        open_at(tmp_path)
    for url in "hunter2", "mysql://me:hunter2@127.0.0.1/x", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x":
        with pytest.raises(OcuflowError) as caught:
            open_at(tmp_path, url)
        assert "hunter2" not in str(caught.value)


def test_the_stacks_script_serves_from_postgresql_behind_accounts(postgres, tmp_path):
    """The registry is a file here, and the DVC remote a folder."""
    root = tmp_path / "user"
    cli("init", root)
    identities = "work/identities/eyes.parquet"
    shell(f"dvc remote add -d store {tmp_path}/remote && mkdir -p work/identities && echo 1 > {identities}", root)
    (root / "dvc.yaml").write_text(f"stages: {{validate: {{cmd: echo, outs: [{identities}]}}}}")
    shell(f"dvc commit --force && dvc push && {COMMIT}", root)
    server = make_url(postgres)
    port = free_port()
    env = offline_checkout(tmp_path / "attempts.log") | {
        "OCUFLOW_REPOSITORY": str(root),
        "OCUFLOW_MODEL": str(tiny_model(tmp_path / "model").folder),
        "OCUFLOW_RECORDS": str(tmp_path / "volume"),
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_PASSWORD": "unused",
        "POSTGRES_PASSWORD": server.password,
        "POSTGRES_ADDRESS": f"{server.host}:{server.port}",
        "SERVER_PORT": str(port),
    }
    token = shell(f"sh {REPOSITORY}/docker/server.sh accounts add camera", tmp_path, env).out.strip()
    with start_script("docker/server.sh", home=tmp_path / "server", env=env) as script:
        wait_for(lambda: "Ctrl+C" in script.log.read_text() or script.process.poll(), what="the server")
        assert (tmp_path / "server/workspace" / identities).exists(), script.log.read_text()
        post = partial(httpx.post, f"http://127.0.0.1:{port}/predict", content=photo(0), trust_env=False, timeout=60)
        assert post().status_code == 401
        assert post(headers={"Authorization": f"Bearer {token}"}).status_code == 200
    records = open_at(tmp_path / "volume", f"{postgres}/records")
    assert (len(rows(records, Answer)), len(kept_files(records))) == (1, 1)
    records.engine.dispose()
