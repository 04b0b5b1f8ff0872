"""A fault of the hub is an error, and never another encoder. The hub here is a mock on loopback."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import reviews
from huggingface_hub import constants
from huggingface_hub._tree_cache import TreeCacheEntry, write_tree_cache
from sentence_transformers.sentence_transformer.modules import Pooling
from test_encoders import TEXTS, edit, saved

from uncreg import TextRegressor, UncregError, load
from uncreg.encoders import pytorch
from uncreg.encoders.choice import as_used
from uncreg.encoders.hub import find_encoder, modules_of

pytestmark = pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
NAME, COMMIT = "someone/cls", "c0ffee" + 34 * "0"


class Hub(BaseHTTPRequestHandler):
    """Serves the server's `folder`, but answers its `faults`. A `mirror` gives a 404 none of the hub's headers."""

    def do_GET(self):
        name = self.path.partition("/resolve/")[2].partition("/")[2]
        path = self.server.folder / name
        status = self.server.faults.get(name, 200 if path.is_file() else 404)
        body = path.read_bytes() if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        if status == 200 or not self.server.mirror:
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("X-Error-Code", {401: "GatedRepo", 404: "EntryNotFound"}.get(status, ""))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def restart():
    """Forget what a new process would not know."""
    modules_of.cache_clear()
    pytorch._network.cache_clear()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub with an encoder whose pooling, prompt, window and letter case each differ from the default."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    prompts = {"prompts": {"own": "food price "}, "default_prompt_name": "own"}
    server.folder = saved(tmp_path / "repository", Pooling(16, "cls"), **prompts)
    edit(server.folder / "tokenizer_config.json", do_lower_case=False)
    edit(server.folder / "sentence_bert_config.json", max_seq_length=12)
    server.faults, server.mirror, address = {}, False, f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None)  # it remembers its endpoint
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("UNCREG_CACHE", str(tmp_path / "cache"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    restart()
    yield server
    server.shutdown()
    server.server_close()


def vectors(name):
    return [item.final for item in pytorch.encode(as_used(find_encoder(name)), 3 * TEXTS, "cpu")]


@pytest.mark.parametrize(
    ("file", "status"),
    [
        ("modules.json", 429),
        ("modules.json", 503),
        ("config_sentence_transformers.json", 503),
        ("sentence_bert_config.json", 503),
        ("1_Pooling/config.json", 503),
        ("tokenizer_config.json", 503),
        ("README.md", 503),
        ("model.safetensors", 503),
    ],
)
def test_a_busy_hub_is_an_error_and_leaves_nothing_wrong_in_the_cache(hub, file, status):
    hub.faults[file] = status
    with pytest.raises(UncregError, match=f"{file} .* answered {status}. Try again later"):
        vectors(NAME)
    hub.faults.clear()
    assert np.allclose(vectors(NAME), vectors(hub.folder), atol=1e-6)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("plain", [False, True])
def test_an_encoder_that_was_used_once_works_offline(hub, mirror, plain, monkeypatch):
    hub.mirror = mirror
    if plain:
        (hub.folder / "modules.json").unlink()
    monkeypatch.setenv("UNCREG_CACHE_GB", "0")
    online = vectors(NAME)
    restart()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert np.array_equal(vectors(NAME), online)


def test_offline_a_whole_download_works_and_a_partial_one_says_what_to_do(hub, tmp_path, monkeypatch):
    home = tmp_path / "hub" / "models--someone--cls"
    shutil.copytree(hub.folder, home / "snapshots" / COMMIT)
    (home / "refs").mkdir()
    (home / "refs" / "main").write_text(COMMIT)
    files = [path.relative_to(hub.folder).as_posix() for path in hub.folder.rglob("*.*")]
    write_tree_cache(str(home), COMMIT, dict.fromkeys(files, TreeCacheEntry(1, "0")))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert np.allclose(vectors(NAME), vectors(hub.folder), atol=1e-6)
    (home / "snapshots" / COMMIT / "modules.json").unlink()
    restart()
    with pytest.raises(UncregError, match=r"modules.json .* cannot be reached. Connect once"):
        vectors(NAME)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
def test_a_gated_encoder_says_to_log_in(hub, file):
    hub.faults = {file: 401} | ({"modules.json": 401} if file == "config.json" else {})
    with pytest.raises(UncregError, match="gated.*hf auth login"):
        vectors(NAME)


def test_a_model_keeps_its_pooling_and_the_cache_tells_poolings_apart(hub, tmp_path):
    rows = reviews(60)
    model = TextRegressor(encoder=NAME).fit(rows.review, rows.stars)
    model.save(tmp_path / "model")
    expected, before = model.predict(reviews(20, seed=1).review), vectors(NAME)
    edit(next((tmp_path / "hub").glob("*/snapshots/*/1_Pooling/config.json")), pooling_mode="mean")
    restart()
    assert not np.allclose(vectors(NAME), before, atol=0.01)
    shutil.rmtree(tmp_path / "cache")
    assert np.allclose(load(tmp_path / "model").predict(reviews(20, seed=1).review), expected, atol=1e-4)
