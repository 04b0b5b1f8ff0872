"""An exported folder predicts as its original does, with no PyTorch and nothing outside it."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import FIXTURES, TINY, predicted_columns, read, reviews, run, unseen

from uncreg import TextClassifier, TextRegressor, UncregError, load
from uncreg.encoders import graphs

SAVED = FIXTURES / "format-2"
pytestmark = pytest.mark.xdist_group("export")

# Runs the commands as if what only fitting needs were not installed.
WITHOUT_TORCH = """
import json, sys

class Absent:
    def find_spec(self, name, *_):
        if name in ("torch", "transformers", "sentence_transformers", "huggingface_hub", "pyro", "onnx", "onnxscript"):
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Absent())
import uncreg, uncreg.serving.app
from uncreg.cli.main import app

codes = [app(command, standalone_mode=False) or 0 for command in json.loads(sys.argv[1])]
print(json.dumps([codes, uncreg.load("moved").predict(["superb soup"]).tolist()]))
"""


@pytest.fixture(scope="module")
def exported(saved, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported") / "model"
    assert "differed from the original by at most 0.0" in run("export", saved, "--out", folder).stdout
    return folder


def assert_same_predictions(original, copy, rows):
    pd.testing.assert_frame_equal(predicted_columns(copy, rows), predicted_columns(original, rows), atol=5e-3)


def test_every_command_takes_a_moved_folder_without_torch(saved, exported, folder):
    shutil.copytree(exported, "moved")
    rows = unseen(80)
    rows.loc[0, "review"] = "awful " + "soup bed " * 200  # several windows
    rows.to_csv("new.csv", index=False)
    commands = [
        "predict moved new.csv --out light.csv",
        "evaluate moved new.csv --report report.html",
        "recalibrate moved new.csv --out again",
        "select again new.csv --to-label 3 --out next.csv",
        "explain again new.csv --out why.html",
        f"predict {saved} new.csv --out heavy.csv",
    ]
    arguments = [sys.executable, "-c", WITHOUT_TORCH, json.dumps([command.split() for command in commands])]
    done = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 0, done.stderr
    codes, [superb] = json.loads(done.stdout.splitlines()[-1])
    assert codes == [0, 0, 0, 0, 0, 2] and "needs the package torch" in done.stderr
    assert superb == pytest.approx(load(saved).predict(["superb soup"])[0], abs=1e-3)
    run("predict", saved, "new.csv", "--out", "heavy.csv")
    pd.testing.assert_frame_equal(read("light.csv"), read("heavy.csv"), atol=5e-3)


def test_the_folder_names_no_path_of_the_machine_that_made_it(exported):
    assert sorted(path.suffix for path in exported.iterdir()) == [
        ".json",
        ".json",
        ".onnx",
        ".safetensors",
        ".txt",
    ]
    for path in exported.iterdir():
        assert (
            str(TINY.parents[2]).encode() not in path.read_bytes()
            and sys.prefix.encode() not in path.read_bytes()
        )


@pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
@pytest.mark.parametrize(
    "name", ["format-1/blend", "format-2/three-texts", "format-2/targets", "format-2/ngrams"]
)
def test_each_kind_of_model_predicts_as_before(name, folder):
    encoder = () if "ngrams" in name else ("--encoder", TINY)
    run("export", FIXTURES / name, "--out", "light", *encoder)
    original = load(FIXTURES / name, encoder=TINY if encoder else None)
    assert_same_predictions(original, load("light"), read(FIXTURES / name / "expected.csv"))
    assert len(list(folder.glob("light/*.onnx"))) == {"format-1/blend": 3, "format-2/ngrams": 0}.get(name, 1)


@pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
def test_a_tuned_classifier_predicts_as_before(folder, monkeypatch):
    monkeypatch.setattr("uncreg.methods.tuned._beats_quick", lambda *_: True)
    rows = reviews(80)
    original = TextClassifier("tuned", TINY, settings={"epochs": 3, "learning_rate": 5e-3})
    original.fit(rows[["review"]], np.where(rows.stars > 3, "up", "down")).save("model")
    run("export", "model", "--out", "light")
    light, new = load("light"), unseen(20)
    assert_same_predictions(original, light, new)
    inputs = original.fitted_.inputs.read(new)
    members = [model.fitted_.system.members[0].outputs(inputs, None).means for model in (original, light)]
    assert np.allclose(*members, atol=1e-4)


def test_int8_is_recalibrated_and_a_row_does_not_depend_on_its_batch(saved, exported, folder):
    unseen(200).to_csv("fresh.csv", index=False)
    assert "Recalibrated on 200 rows" in run("export", saved, "--out", "small", "--int8", "fresh.csv").stdout
    small, whole, rows = load("small"), load(exported), reviews(600, seed=5)
    assert small.about_["held_out"]["n"] == 200 and small.about_["promise"] == "guaranteed"
    together = small.predict_dist(rows.review)
    assert 1e-4 < np.abs(together.mean - whole.predict(rows.review)).mean() < 0.3
    assert small.predict(rows.review[:1])[0] == pytest.approx(together.mean[0], abs=1e-4)
    lower, upper = together.interval(0.9)
    assert 0.83 < np.mean((lower <= rows.stars) & (rows.stars <= upper)) < 0.97


def test_a_graph_that_differs_from_its_original_is_not_written(saved, folder, monkeypatch):
    whole = graphs.last_and_middle

    def without_its_mask(transformer, batch):
        return whole(transformer, batch | {"attention_mask": batch["attention_mask"] * 0 + 1})

    monkeypatch.setattr(graphs, "last_and_middle", without_its_mask)
    assert "differs from the original" in run("export", saved, "--out", "light", code=2).stderr
    assert not list(folder.iterdir())


def test_what_cannot_be_exported_is_refused(saved, exported, folder):
    rows = reviews(30)
    with pytest.warns(UserWarning):
        TextRegressor("mlp-mc", TINY, settings={"epochs": 1, "passes": 2}).fit(rows.review, rows.stars).save(
            "mc"
        )
    for model, flags, cause in (
        ("mc", (), "draws random samples"),
        (SAVED / "sparse-gp", (), "Only quick and tuned"),
        (exported, (), "exported already"),
        (SAVED / "numbers", ("--int8", "fresh.csv"), "nothing for --int8 to round"),
        (saved, ("--int8", "absent.csv"), "absent.csv"),
        (saved, ("--label", "stars"), "--int8"),
    ):
        assert cause in run("export", model, "--out", "light", *flags, code=2).stderr
    assert "would overwrite" in run("export", saved, "--out", saved, code=2).stderr
    assert not (folder / "light").exists()
    with pytest.raises(UncregError, match="Start from its original"):
        TextRegressor("tuned", init=exported).fit(rows.review, rows.stars)


def test_a_changed_or_missing_graph_is_named_and_a_replaced_one_goes(saved, exported, folder):
    load(exported).save("copy")
    (graph,) = folder.glob("copy/*.onnx")
    graph.write_bytes(graph.read_bytes()[:-1])
    with pytest.raises(UncregError, match=f"{graph.name} has been changed"):
        load("copy")
    load(saved).save("copy")
    assert not list(folder.glob("copy/file-*"))
    load(exported).save("copy")
    graph.unlink()
    with pytest.raises(UncregError, match=f"{graph.name} is missing"):
        load("copy")
