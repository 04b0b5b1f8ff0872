import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import papermill
import pytest
from conftest import TINY, needs_data, read, reviews, run

from uncreg import TextRegressor
from uncreg.study.experiments import EXPERIMENTS
from uncreg.study.profiles import checkout
from uncreg.study.store import Run, Store
from uncreg.study.systems import dev_outputs, is_supplied

ROOT = checkout()
UNCREG = Path(sys.executable).with_name("uncreg")


@needs_data
def test_every_notebook_runs_under_smoke_with_supplied_clinical_files(tmp_path, monkeypatch):
    shutil.copytree(Path(ROOT, os.environ["UNCREG_DATA"]), data := tmp_path / "data")
    (data / "medsts").mkdir(exist_ok=True)
    for seed, part in enumerate(("train", "test")):
        reviews(40, seed).to_csv(data / "medsts" / f"{part}.tsv", sep="\t", header=False, index=False)
    monkeypatch.setenv("UNCREG_DATA", str(data))
    monkeypatch.setenv("UNCREG_CACHE", str(tmp_path / "cache"))
    before = {path: path.stat().st_mtime for path in (ROOT / "reports").rglob("*")}
    subprocess.run([UNCREG, "study", "--profile", "smoke"], cwd=ROOT, check=True)

    results = tmp_path / "cache" / "study" / "smoke"
    assert {path.stem for path in (results / "findings").iterdir()} == set(EXPERIMENTS)
    assert not [path.name for path in results.glob("*/*.md") if "not run" in path.read_text()]
    assert (
        read(results / "tables" / "in-domain_table-2.csv")
        .query("`test set` == 'medsts'")
        .r.str.contains(" to ")
        .all()
    )
    assert before == {path: path.stat().st_mtime for path in (ROOT / "reports").rglob("*")}
    assert "to go" not in run("study", "--profile", "smoke", "--plan").stdout


def words_and_numbers(text):
    number = r"-?\d+\.\d+"
    return re.sub(rf"{number}|[ -]", "", text), re.findall(number, text)


@needs_data
def test_the_committed_tables_follow_from_the_committed_predictions(tmp_path):
    if any(map(is_supplied, ("medsts", "n2c2-sts", "twitterppdb"))):
        pytest.skip("the committed tables have only the public sets")
    run("study", "--no-train", "--out", tmp_path)
    fresh, committed = (
        {
            path.relative_to(root): path.read_text()
            for pattern in ("tables/*", "findings/*", "README.md")
            for path in root.glob(pattern)
        }
        for root in (tmp_path, ROOT / "reports")
    )
    assert fresh.keys() == committed.keys()
    for name, text in fresh.items():
        # Another processor may round the last digit the other way.
        (words, numbers), (old_words, old_numbers) = (
            words_and_numbers(text),
            words_and_numbers(committed[name]),
        )
        assert words == old_words, name
        for new, old in zip(numbers, old_numbers, strict=True):
            assert abs(float(new) - float(old)) <= 3.01 * 10 ** -len(old.partition(".")[2]), name


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_a_notebook_shows_the_committed_tables(name):
    cells = json.loads((ROOT / "nbs" / "study" / f"{name}.ipynb").read_text())["cells"]
    shown = {
        "".join(output.get("data", {}).get("text/markdown", ""))
        for cell in cells
        for output in cell.get("outputs", ())
    }
    saved = [*ROOT.glob(f"reports/tables/{name}_*.md"), ROOT / "reports" / "findings" / f"{name}.md"]
    assert {path.read_text() for path in saved} <= shown


def test_a_misspelt_notebook_parameter_is_an_error(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'profile'"):
        papermill.execute_notebook(
            ROOT / "nbs" / "study" / "full-size.ipynb",
            tmp_path / "out.ipynb",
            {"profle": "smoke", "train": "false"},
            cwd=ROOT,
            progress_bar=False,
        )


def test_a_stored_run_of_the_first_format_opens():
    records = sorted((ROOT / "reports" / "runs").glob("*/run.json"))
    for path in records:
        record = json.loads(path.read_text())
        stored, store = Run(record["function"], record["arguments"]), Store(path.parent.parent)
        assert store.record(stored) == record and all(
            len(store.table(stored, name)) for name in record["tables"]
        )
    assert records


def test_reused_dev_outputs_stay_in_order_around_a_row_that_fitting_left_out():
    train, dev = reviews(40), reviews(12, seed=1)
    dev.loc[3] = train.loc[0]
    model = TextRegressor("mlp", TINY, settings={"epochs": 1})
    with pytest.warns(UserWarning) as caught:
        model.fit(train.review, train.stars, dev=(dev.review, dev.stars))
    assert any("Left out 1 dev row" in str(each.message) for each in caught)
    rows = model.inputs_.read(dev.review)
    assert np.allclose(dev_outputs(model, rows).means, model.outputs(rows).means, atol=1e-5)


def test_the_paper_profile_prints_its_plan_and_runs_nothing():
    plan = run("study", "in-domain", "--profile", "paper", "--plan").stdout
    assert "bert-base-nli-mean-tokens" in plan and "'rate': '1e-5, 2e-5'" in plan
    assert "Did you mean 'in-domain'" in run("study", "indomain", code=2).stderr


@needs_data
def test_the_speed_benchmark_runs_every_peer():
    table = run("benchmark", "speed", "--profile", "smoke").stdout
    assert table.count("×") == 7 and "MAPIE" in table and "CrossEncoderTrainer" in table
