import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from uncreg.cli.main import app
from uncreg.methods.registry import METHODS
from uncreg.workflows.predict import named_for_targets

FIXTURES = Path(__file__).parent / "fixtures"
TINY = FIXTURES / "encoder"
FIT_REVIEWS = "--text", "review", "--label", "stars", "--range", 1, 5, "--encoder", TINY
MOODS = {"awful": 1, "poor": 2, "fine": 3, "good": 4, "superb": 5}
THINGS = [
    "food",
    "service",
    "room",
    "view",
    "staff",
    "music",
    "price",
    "coffee",
    "garden",
    "bed",
    "pool",
    "soup",
]

needs_data = pytest.mark.skipif(
    not os.environ.get("UNCREG_DATA"), reason="set UNCREG_DATA to a folder of the public data sets"
)


def pytest_collection_modifyitems(items):
    """Start the longest test first, so that the others run beside it."""
    items.sort(key=lambda item: "every_notebook" not in item.name)


def reviews(rows, seed=0):
    """Made-up reviews whose stars follow one word, with a second text that may share the mood."""
    random = np.random.default_rng(seed)
    moods, others = random.choice(list(MOODS), (2, rows))
    things = [" ".join(random.choice(THINGS, 4)) for _ in range(rows)]
    stars = np.array([MOODS[mood] for mood in moods])
    return pd.DataFrame(
        {
            "review": [f"{mood} {thing}" for mood, thing in zip(moods, things, strict=True)],
            "reply": [f"{thing} was {mood}" for mood, thing in zip(others, things, strict=True)],
            "stars": np.clip(random.normal(stars, 0.4), 1, 5).round(2),
        }
    )


def unseen(rows):
    """Reviews whose texts are not among the 300 that most tests train on."""
    drawn = reviews(rows + 20, seed=1)
    return drawn[~drawn.review.isin(reviews(300).review)][:rows].reset_index(drop=True)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNCREG_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("UNCREG_PRECISION", "fp32")  # the same on every machine; the tests of bf16 ask for it
        patch.setattr("uncreg.metrics.bootstrap.RESAMPLES", (100, 100))  # they are most of a small fit's time
        yield


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(*arguments, code=0, stdin=None):
    """Run a command in this process, and check its exit code."""
    result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@pytest.fixture(scope="session")
def saved(tmp_path_factory, own_cache):
    """The folder of a quick model of reviews."""
    home = tmp_path_factory.mktemp("saved")
    reviews(300).to_csv(home / "train.csv", index=False)
    run("fit", home / "train.csv", *FIT_REVIEWS, "--out", home / "model")
    return home / "model"


def settings_for(method, **settings):
    """Those of the settings that a method has."""
    return {name: value for name, value in settings.items() if name in METHODS[method].settings.described()}


def read(path, **options):
    return pd.read_csv(path, keep_default_na=False, na_values=[""], **options)


def predicted_columns(model, rows):
    """The columns that a saved model's fixture records."""
    predictions = model.predict_dist(rows)
    by_target = predictions if isinstance(predictions, dict) else {"": predictions}
    return named_for_targets({name: each.to_frame(0.8) for name, each in by_target.items()})
