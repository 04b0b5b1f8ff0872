"""The service, through real servers on loopback."""

import http.client
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pandas as pd
import pytest
import uvicorn
from conftest import FIXTURES, TINY, read, run, unseen

from uncreg.models.saving import open_models
from uncreg.serving.app import create_app
from uncreg.serving.service import Service

pytestmark = pytest.mark.xdist_group("serving")
TOKEN = "sixteen-letters!"
ONE = {"rows": [{"review": "good soup"}]}


def ask(port, body=None, route="/predict", **headers):
    """The status and the JSON of an answer."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", route, data, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def serving(model, token=None, encoder=None):
    app = create_app(Service(open_models(model, encoder)), token)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def port(saved):
    with serving(saved) as port:
        yield port


@pytest.fixture
def held(monkeypatch):
    """Scoring waits until `held.release` is set. `held.batches` has the rows of each batch."""
    score = Service._outputs

    def held(service, rows):
        held.batches.append(len(rows))
        assert held.release.wait(60)
        return score(service, rows)

    held.batches, held.release = [], threading.Event()
    monkeypatch.setattr(Service, "_outputs", held)
    yield held
    held.release.set()


@pytest.mark.parametrize(
    "name, options",
    [
        ("three-texts", {"level": 0.8, "threshold": 3, "tolerance": 1.5, "risk": 0.3}),
        ("targets", {}),
        ("stars", {"threshold": 2.5}),
        ("classifier", {"risk": 0.3}),
    ],
)
def test_the_answer_is_what_predict_writes(name, options, folder):
    model = FIXTURES / "format-2" / name
    rows = read(model / "expected.csv").filter(regex="^(?!pred_)")
    rows.loc[1, ["review", "reply", "note", "length"]] = None
    rows.to_json("new.json", orient="records")
    flags = [part for option, value in options.items() for part in (f"--{option}", value)]
    written = run("predict", model, "new.json", "--out", "scores.json", "--encoder", TINY, *flags)
    with serving(model, encoder=TINY) as port:
        status, answer = ask(port, {"rows": json.loads(Path("new.json").read_text()), **options})
    expected = pd.DataFrame(json.loads(Path("scores.json").read_text())).filter(regex="^pred_")
    assert status == 200 and set(answer) == {"predictions", "warnings"}
    pd.testing.assert_frame_equal(pd.DataFrame(answer["predictions"]), expected, atol=1e-4)
    assert answer["warnings"] and all(warning in written.stderr for warning in answer["warnings"])


def test_32_clients_at_once_share_batches_and_get_the_serial_answers(port, held):
    bodies = [
        {"rows": [{"review": text}], "level": 0.5 + index / 100}
        for index, text in enumerate(unseen(32).review)
    ]
    with ThreadPoolExecutor(32) as pool:
        waiting = [pool.submit(ask, port, body) for body in bodies]
        wait_for(lambda: held.batches and all(each.running() for each in waiting))
        assert ask(port, route="/health") == (200, {"status": "ok"})
        held.release.set()
        together = [each.result() for each in waiting]
    assert max(held.batches) > 1
    for body, (status, answer) in zip(bodies, together, strict=True):
        assert status == 200 and answer["predictions"][0] == pytest.approx(
            ask(port, body)[1]["predictions"][0], abs=1e-3
        )


@pytest.mark.parametrize(
    "body, status, cause",
    [
        (b'{"rows": [', 400, "not JSON"),
        (b'{"rows": [{"review": "\xff"}]}', 400, "UTF-8"),
        (b"[" * 100_000, 400, "not JSON"),
        (b'[{"review": "secret"}]', 422, '{"rows":'),
        ({"rows": ["secret"]}, 422, "rows[0]"),
        ({"rows": [{"review": "secret"}, {"text": "secret"}]}, 422, "rows[1] has no 'review'"),
        ({"rows": [{"review": ["secret"]}]}, 422, "rows[0]: 'review' must be a text"),
        (ONE | {"level": 90}, 422, "level"),
        (ONE | {"threshold": float("nan")}, 422, "threshold"),
        (ONE | {"risk": 0.1}, 422, "risk needs tolerance"),
        ({"rows": ONE["rows"] * 257}, 413, "256 rows"),
    ],
    ids=range(11),
)
def test_a_mistake_is_named_without_its_text(port, body, status, cause):
    found, answer = ask(port, body)
    assert found == status and cause in answer["detail"] and "secret" not in answer["detail"]


def test_a_large_body_is_refused_unread_and_no_rows_are_no_mistake(port):
    assert ask(port, b"", **{"Content-Length": "2000000"})[0] == 413
    assert ask(port, iter([b" " * 1_000_001]))[0] == 413  # sent in chunks, with no length
    assert ask(port, {"rows": []}) == (200, {"predictions": [], "warnings": []})


@pytest.mark.parametrize("limit", ["service.MOST_WAITING_ROWS", "app.MOST_OPEN_REQUESTS"])
def test_a_full_queue_answers_at_once_and_recovers(port, held, monkeypatch, limit):
    monkeypatch.setattr(f"uncreg.serving.{limit}", 1)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(ask, port, ONE)
        wait_for(lambda: held.batches)
        assert ask(port, {"rows": ONE["rows"] * 2})[0] == 503
        held.release.set()
    assert first.result()[0] == ask(port, ONE)[0] == 200


def test_a_fault_of_ours_is_logged_without_its_text(port, monkeypatch, caplog):
    monkeypatch.setattr(Service, "_outputs", lambda _, rows: {}[rows.texts[0, 0]])
    status, answer = ask(port, ONE)
    assert status == 500 and "KeyError" in caplog.text and "good soup" not in caplog.text + answer["detail"]


def test_the_card_and_the_schema_describe_the_model(port):
    card, schema = (ask(port, route=route)[1] for route in ("/model", "/openapi.json"))
    assert (
        card["columns"]["text"] == ["review"]
        and card["training_rows"] == 300
        and str(TINY) not in json.dumps(card)
    )
    body = schema["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert body["properties"]["rows"]["items"]["required"] == ["review"] and "threshold" in body["properties"]


def test_another_name_or_host_needs_the_token(saved, port, monkeypatch):
    assert ask(port, ONE, Host="elsewhere.invalid")[0] == 403
    with serving(saved, TOKEN) as guarded:
        for route, body in (
            ("/predict", ONE),
            ("/page/predict", ONE),
            ("/model", None),
            ("/openapi.json", None),
        ):
            statuses = [
                ask(guarded, body, route, Authorization=f"Bearer {given}")[0]
                for given in ("", "wrông", TOKEN)
            ]
            assert statuses == [401, 401, 200]
        assert ask(guarded, route="/health")[0] == 200
    # The model is not there, so nothing could listen even if the check failed.
    monkeypatch.delenv("UNCREG_TOKEN", raising=False)
    assert "needs a token" in run("serve", "absent", "--host", "0.0.0.0", code=2).stderr
    monkeypatch.setenv("UNCREG_TOKEN", "short")
    assert "16 characters" in run("serve", "absent", code=2).stderr


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_command_finishes_its_request_when_told_to_stop_and_logs_no_text():
    command = [
        Path(sys.executable).with_name("uncreg"),
        "serve",
        FIXTURES / "format-2" / "exported",
        "--port",
        "0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition("http://127.0.0.1:")[2])
            body = json.dumps({"rows": [{"review": "secret", "reply": "soup"}]}).encode()
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                connection.request("POST", "/predict?secret", body[:9], {"Content-Length": str(len(body))})
                assert ask(port, route="/health")[0] == 200
                server.send_signal(signal.SIGTERM)
                wait_for(lambda: not is_listening(port))
                connection.send(body[9:])
                assert 0 < json.loads(connection.getresponse().read())["predictions"][0]["pred_mean"] < 6
            assert server.communicate(timeout=60)[0] == "" and server.returncode == 128 + signal.SIGTERM
        finally:
            server.kill()


@pytest.mark.skipif(not shutil.which("chromium"), reason="install Chromium to test the front page")
def test_the_front_page_in_a_browser(folder):
    from playwright.sync_api import expect, sync_playwright

    from uncreg import TextClassifier

    markup, rows = "<img src=x onerror=alert(1)>", unseen(60)
    classes = [markup if stars > 3 else "low" for stars in rows.stars]
    TextClassifier(encoder="none").fit(rows[["review"]].set_axis([markup], axis=1), classes).save("model")
    stars = FIXTURES / "format-2" / "stars"
    with (
        serving("model", TOKEN) as guarded,
        serving(stars, encoder=TINY) as port,
        sync_playwright() as driver,
    ):
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        expect.set_options(timeout=60_000)
        addresses = []
        page.on("request", lambda request: addresses.append(request.url))
        page.goto(f"http://127.0.0.1:{guarded}")
        page.get_by_label("Token").fill(TOKEN)
        page.get_by_role("button", name="Open").click()
        page.get_by_label(markup).fill("superb soup")
        page.get_by_role("button", name="Score").click()
        expect(page.locator("h2")).to_contain_text(f"{markup}; the 90% set is")
        assert not page.locator("img").count()

        page.goto(f"http://127.0.0.1:{port}")
        page.get_by_label("review").fill("ආයුබෝවන් ලෝකය")
        page.get_by_role("button", name="Score").click()
        expect(page.locator(".bar")).to_have_count(5)
        expect(page.locator("h2")).to_contain_text("the 90% interval is")
        expect(page.locator("#result")).to_contain_text("so it holds at least 90%")
        expect(page.locator("#warnings")).to_contain_text("does not read this language or script")
        expect(page.locator("#subject")).to_contain_text("from 1 to 5")
        page.get_by_label("Level").select_option("0.5")
        expect(page.locator("h2")).to_contain_text("the 50% interval is")
        expect(page.locator("#promise")).to_contain_text("50 in 100")
        page.get_by_label("review").fill("")
        page.get_by_role("button", name="Score").click()
        expect(page.locator("#warnings")).to_have_text("Type something to score.")
    assert all(address.startswith(("http://127.0.0.1:", "data:")) for address in addresses)
