"""Who may call the server. Every server here listens on loopback, also those that need tokens."""

import re
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browser import QUIET
from playwright.sync_api import sync_playwright
from serving import photo, running, tiny_model, tiny_service
from sqlalchemy import func, select
from support import ocuflow, shell

from ocuflow.core.errors import OcuflowError
from ocuflow.records.accounts import add_account, revoke_tokens
from ocuflow.records.schema import Answer
from ocuflow.server.app import create_app
from ocuflow.server.running import Address, create_server, open_service
from ocuflow.server.users import Grader

PAGE = {"Accept": "text/html"}


@pytest.fixture
def service(tmp_path, monkeypatch):
    """A service whose app has one more route, which says who calls."""

    def app_with_probe(service):
        app = create_app(service)

        @app.get("/me", include_in_schema=False)
        def me(grader: Grader):
            return grader

        return app

    monkeypatch.setattr("ocuflow.server.running.create_app", app_with_probe)
    return tiny_service(tmp_path)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def count_answers(service):
    with service.records.read() as session:
        return session.scalar(select(func.count(Answer.id)))


@contextmanager
def other_site(folder, html):
    (folder / "index.html").write_text(html)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_on_loopback_a_name_is_enough(client):
    assert client.get("/me").status_code == 401
    assert client.get("/me", headers=PAGE).headers["Location"] == "/sign-in"
    assert "printable" in client.post("/sign-in", data={"name": " "}).text
    cookie = client.post("/sign-in", data={"name": ' 读片员  "1"; x'}).headers["Set-Cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=strict" in cookie
    assert client.get("/me").json() == '读片员 "1"; x'
    client.post("/sign-out")
    assert client.get("/me").status_code == 401


def test_other_sites_and_proxies_are_refused(service, client):
    port = client.base_url.port
    foreign = [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
        {"Host": f"other.example:{port}", "Origin": f"http://other.example:{port}", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.other.example"},
        {"X-Forwarded-For": "192.0.2.1"},
    ]
    for headers in foreign:
        assert client.post("/predict", content=b"x", headers=headers).status_code == 403, headers
        assert client.get("/me", headers=headers | {"X-Grader": "one"}).status_code == 403, headers
    assert count_answers(service) == 0

    for host in f"localhost:{port}", f"[::1]:{port}", "[::1]":
        own = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
        assert client.post("/predict", content=b"x", headers=own).status_code == 200
    link = client.get("/docs", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert link.status_code == 200
    assert "frame-ancestors 'none'" in link.headers["Content-Security-Policy"]
    assert not [name for name in link.headers if name.startswith("access-control")]


def test_with_accounts_a_token_is_needed_and_a_name_counts_for_nothing(service, client):
    service.needs_token = True
    grader = add_account(service.records, "grader one")
    camera = add_account(service.records, "camera", may_grade=False)
    for headers in {}, {"X-Grader": "one", "Cookie": "ocuflow_grader=one"}, bearer(grader[:-1]), bearer("x"):
        for path in "/", "/me", "/review", "/monitor", "/metrics", "/docs", "/openapi.json", "/predict":
            assert client.get(path, headers=headers).status_code == 401
        assert client.post("/predict", content=b"x", headers=headers).status_code == 401
    assert client.get("/health", headers={"Host": "clinic.example"}).status_code == 200
    assert client.get("/me", headers=bearer(grader) | {"X-Grader": "two"}).json() == "grader one"
    assert client.get("/me", headers=bearer(grader) | {"Origin": "https://other.example"}).status_code == 403
    proxied = {"Origin": "https://eyes.example:8443", "Sec-Fetch-Site": "same-origin", "X-Forwarded-Proto": "https"}
    assert "https://127.0.0.1" in client.get("/docs", headers=bearer(grader) | proxied).text

    assert client.post("/predict", content=b"x", headers=bearer(camera)).status_code == 200
    assert client.get("/me", headers=bearer(camera)).status_code == 403
    for form in {"token": camera}, {"name": "grader one"}:
        assert client.post("/sign-in", data=form).status_code == 401
    client.post("/sign-in", data={"token": grader})
    assert client.get("/me").json() == "grader one"
    revoke_tokens(service.records, "grader one")
    assert client.get("/me").status_code == 401


def test_no_service_opens_for_another_address_until_there_is_a_token(tmp_path, monkeypatch):
    """`open_service` only decides; it opens no socket."""
    monkeypatch.chdir(tmp_path)
    model = str(tiny_model(tmp_path / "model").folder)
    assert not any(open_service(model, host).needs_token for host in ("127.0.0.1", "localhost", "::1"))
    for host in "0.0.0.0", "::", "", "0", "192.0.2.1", "clinic.example":
        with pytest.raises(OcuflowError, match="accounts add"):
            open_service(model, host)
    assert "accounts add" in ocuflow("serve", model, "--require-token", code=1).err

    token = ocuflow("accounts", "add", "grader one", "--days", 30).out.strip()
    assert open_service(model, "0.0.0.0").needs_token
    assert re.fullmatch(r"1  grader one  \(grades\)  from \S+ until \S+\n", ocuflow("accounts", "list").out)
    assert not [path for path in (tmp_path / "ocuflow-records").iterdir() if token.encode() in path.read_bytes()]
    ocuflow("accounts", "token", "grader one")
    assert "did you mean" in ocuflow("accounts", "revoke", "grader on", code=1).err
    assert ocuflow("accounts", "revoke", "grader one").out == "Revoked 2 tokens.\n"
    with pytest.raises(OcuflowError, match="accounts add"):
        open_service(model, "0.0.0.0")


def test_in_a_browser_our_pages_ask_nobody_else_and_another_page_cannot_post(service, program, tmp_path):
    service.needs_token = True
    token = add_account(service.records, "grader one")
    with running(service) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET).new_page()
        asked = []
        complaints = []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: "Content Security Policy" in message.text and complaints.append(message))
        page.goto(f"{server.url}/docs")
        page.fill("#token", token)
        page.click("text=Continue")
        page.goto(f"{server.url}/docs")
        page.set_input_files("[type=file]", {"name": "1_left.png", "mimeType": "image/png", "buffer": photo(0)})
        with page.expect_response("**/predict") as answer:
            page.click("text=Grade and record")
        assert answer.value.status == 200
        assert not complaints
        assert all(url.startswith(server.url) for url in asked)

        # Another port is another origin, although the browser would send it our cookie.
        with other_site(tmp_path, f"<form method=post action={server.url}/predict><button name=x>Go</button>") as url:
            page.goto(url)
            with page.expect_response("**/predict") as answer:
                page.click("button")
        assert answer.value.status == 403
    assert count_answers(service) == 1


def test_with_a_certificate_it_speaks_https_and_the_cookie_needs_that(service, program, tmp_path):
    subject = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    shell(f"{program('openssl')} req -x509 -newkey ed25519 -nodes {subject} -keyout key -out cert", tmp_path)
    with pytest.raises(OcuflowError, match="certificate and its key"):
        create_server(service, Address("127.0.0.1", 0, tmp_path / "cert"))
    with running(service, certificate=tmp_path / "cert", key=tmp_path / "key") as server:
        assert server.url.startswith("https:")
        assert "Secure" in server.client.post("/sign-in", data={"name": "one"}).headers["Set-Cookie"]
