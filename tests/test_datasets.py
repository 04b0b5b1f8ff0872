import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from conftest import needs_data, run

from uncreg import UncregError, load_dataset
from uncreg.datasets import readers
from uncreg.datasets.registry import DATASETS

SIZES = {
    "stsb": [5749, 1500, 1379],
    "sick": [4500, 500, 4927],
    "sts15raw": [7890],
    "ebmsass": [700, 300],
    "biosses": [100],
    "usts-u": [4900, 2000, 2000],
    "usts-c": [2051, 2000, 2000],
    "yelp": [7000, 1500, 1500],
    "peerread": [216, 92],
    "paper-reviews": [399],
    "iclr2017": [1495],
    **{f"wmt20-{pair}": [7000, 1000, 1000] for pair in ("en-zh", "ru-en", "si-en")},
}


@needs_data
@pytest.mark.parametrize("name", SIZES)
def test_every_row_of_a_public_set_is_read(name):
    splits = load_dataset(name)
    assert [len(frame) for frame in splits.values()] == SIZES[name]
    low, high = DATASETS[name].score_range or (-10, 10)
    for frame in splits.values():
        assert frame.score.between(low, high).all() and frame.text.str.strip().astype(bool).all()
        if "rater1" in frame:
            assert np.median(abs(frame.filter(like="rater").mean(axis=1) - frame.score)) < 0.01


@needs_data
@pytest.mark.parametrize(("name", "systems", "items"), [("hanna", 11, 96), ("mqm", 14, 529)])
def test_every_system_is_rated_on_every_item(name, systems, items):
    frame = load_dataset(name)["all"]
    ratings = frame.pivot(index="item", columns="system", values="score")
    assert ratings.shape == (items, systems) and frame.notna().all(axis=None)
    assert len(frame) == ratings.size and frame.score.between(*DATASETS[name].score_range).all()
    if "rater1" in frame:
        assert np.allclose(frame.filter(like="rater").mean(axis=1), frame.score)


@needs_data
def test_the_sets_of_verdicts_are_read_whole():
    battles, answers = (load_dataset(name)["all"] for name in ("pandalm", "nq301"))
    assert (len(battles), battles.item.nunique(), battles.chatgpt.isna().sum()) == (999, 170, 25)
    assert set(battles.score) == {0, 0.5, 1} and (battles.score == battles.chatgpt).mean() > 0.65
    assert (len(answers), answers.item.nunique(), answers.score.sum()) == (1490, 301, 816)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A pinned file on a loopback server."""
    (tmp_path / "set.csv").write_bytes(b"a,1\n")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    pin = {
        "url": f"http://127.0.0.1:{server.server_port}/set.csv",
        "sha256": hashlib.sha256(b"a,1\n").hexdigest(),
    }
    monkeypatch.setattr(readers, "pinned_files", lambda: {"demo/set.csv": pin})
    monkeypatch.delenv("UNCREG_DATA", raising=False)
    monkeypatch.setenv("UNCREG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield tmp_path / "set.csv"
    server.shutdown()
    server.server_close()


def test_a_download_is_checked_kept_and_repaired(served):
    path = readers.fetch("demo/set.csv")
    path.write_bytes(b"damaged")
    assert readers.fetch("demo/set.csv").read_bytes() == b"a,1\n"
    served.unlink()
    assert readers.fetch("demo/set.csv") == path


def test_a_wrong_or_missing_download_is_an_error(served):
    served.write_bytes(b"other")
    with pytest.raises(UncregError, match="wrong SHA-256"):
        readers.fetch("demo/set.csv")
    served.unlink()
    with pytest.raises(UncregError, match="Cannot download"):
        readers.fetch("demo/set.csv")


def test_a_licensed_set_says_where_its_files_go(tmp_path, monkeypatch):
    monkeypatch.setenv("UNCREG_DATA", str(tmp_path))
    with pytest.raises(UncregError, match="data-use agreement.*train.tsv"):
        load_dataset("medsts")
    (tmp_path / "medsts").mkdir()
    for part in "train", "test":
        (tmp_path / "medsts" / f"{part}.tsv").write_text('"Take one\tTake two\t3.5\nRest\tNA\t0\n')
    assert load_dataset("medsts")["test"].to_numpy().tolist() == [
        ['"Take one', "Take two", 3.5],
        ["Rest", "NA", 0],
    ]


def test_the_demo_runs_with_no_data_folder(folder, monkeypatch):
    monkeypatch.delenv("UNCREG_DATA", raising=False)
    assert "intervals keep their promise" in run("demo").stdout
    assert {"report.html", "predictions.csv", "model"} <= {
        path.name for path in (folder / "uncreg-demo").iterdir()
    }
