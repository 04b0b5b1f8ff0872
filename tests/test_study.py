import ast
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import papermill
import pytest
from conftest import FIXTURES, TINY, needs_data, read, reviews, run

from uncreg import TextRegressor
from uncreg.study import queue
from uncreg.study.book import Shown, Study
from uncreg.study.command import plan
from uncreg.study.comparisons import Comparison, at_both_sizes, evidence, lead
from uncreg.study.departures import step_runs
from uncreg.study.experiments import EXPERIMENTS, Experiment, page_of, pages
from uncreg.study.findings import chapters, findings_page
from uncreg.study.layout import entries, results_table
from uncreg.study.measures import CONSTANT
from uncreg.study.profiles import Profile, checkout, read_profile
from uncreg.study.store import Run, Store, execute
from uncreg.study.systems import dev_outputs, is_supplied, part_of

ROOT = checkout()
REPORTS = ROOT / "reports"
OPENING = ["overview", "methods", "limits"]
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
    assert {path.stem for path in (results / "findings").iterdir()} == set(pages()) - set(OPENING)
    assert not [path.name for path in results.glob("*/*.md") if "not run" in path.read_text()]
    assert (
        read(results / "tables" / "in-domain_table-2.csv")
        .query("`test set` == 'medsts'")
        .r.str.contains(" to ")
        .all()
    )
    assert before == {path: path.stat().st_mtime for path in (ROOT / "reports").rglob("*")}
    for suffix in "png", "svg":
        assert (results / "figures" / f"overview_systems.{suffix}").stat().st_size
    assert "to go" not in run("study", "--profile", "smoke", "--plan").stdout


def assert_same(text, committed):
    """Another processor may round the last digit the other way."""
    number = r"-?\d+\.\d+"
    assert re.sub(rf"{number}|[ -]", "", text) == re.sub(rf"{number}|[ -]", "", committed)
    for new, old in zip(re.findall(number, text), re.findall(number, committed), strict=True):
        assert abs(float(new) - float(old)) <= 3.01 * 10 ** -len(old.partition(".")[2]), text


def code_cells(name):
    cells = json.loads((ROOT / "nbs" / "study" / f"{name}.ipynb").read_text())["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def stored_markdown(name):
    shown = [output.get("data", {}) for cell in code_cells(name) for output in cell["outputs"]]
    return ["".join(data["text/markdown"]) for data in shown if "text/markdown" in data]


def fresh_markdown(name, out, monkeypatch):
    """Run a page in this process, which has the imports and the data sets already."""
    namespace, shown = {}, []

    def reserve_a_place(placeholder, display_id):
        shown.append(placeholder)
        return SimpleNamespace(update=partial(shown.__setitem__, len(shown) - 1))

    monkeypatch.setattr("IPython.display.display", reserve_a_place)
    for cell in code_cells(name):
        tree = ast.parse("".join(cell["source"]))
        last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
        exec(compile(tree, name, "exec"), namespace)
        shown.append(eval(ast.unparse(last), namespace))
        if "parameters" in cell["metadata"].get("tags", ()):
            namespace |= {"train": False, "out": str(out)}
    return [each.text for each in shown if isinstance(each, Shown)]


def files_of(name, folder):
    paths = [*folder.glob(f"tables/{name}_*"), *folder.glob(f"findings/{name}.*")]
    return {path.relative_to(folder): path.read_text() for path in paths}


@needs_data
@pytest.mark.parametrize("name", pages())
def test_a_pages_tables_and_prose_follow_from_the_committed_predictions(name, tmp_path, monkeypatch):
    if any(map(is_supplied, ("medsts", "n2c2-sts", "twitterppdb"))):
        pytest.skip("the committed tables have only the public sets")
    figures = {}  # The smoke study renders them.
    monkeypatch.setattr(
        Study, "figure", lambda study, stem, figure: figures.update({stem: plt.close(figure)})
    )
    for text, stored in zip(fresh_markdown(name, tmp_path, monkeypatch), stored_markdown(name), strict=True):
        assert_same(text, stored)
    fresh, committed = files_of(name, tmp_path), files_of(name, REPORTS)
    assert fresh.keys() == committed.keys()
    for path, text in fresh.items():
        assert_same(text, committed[path])
    drawn = {f"{stem}.{suffix}" for stem in figures for suffix in ("png", "svg")}
    assert drawn == {path.name for path in REPORTS.glob(f"figures/{name}_*")}
    assert drawn or name == "limits"


@pytest.mark.parametrize("name", pages())
def test_a_notebook_shows_the_committed_tables_and_ends_with_its_papermill_line(name):
    shown = stored_markdown(name)
    assert {text for path, text in files_of(name, REPORTS).items() if path.suffix == ".md"} <= set(shown)
    assert not re.findall(r"\{.*\}|\bnan\b", "".join(shown))
    assert f"papermill nbs/study/{name}.ipynb" in shown[-1]


def test_the_book_has_every_page_and_the_reports_have_no_other():
    assert sorted(sum(chapters().values(), OPENING)) == sorted(pages())
    paths = [path for part in ("tables", "figures", "findings") for path in (REPORTS / part).iterdir()]
    assert {path.stem.partition("_")[0] for path in paths} <= set(pages())
    assert findings_page(REPORTS, read_profile("laptop")) == (REPORTS / "README.md").read_text()


def test_every_experiment_has_a_page():
    for name in EXPERIMENTS:
        assert code_cells(page_of(name))


def test_the_readmes_headline_figures_are_the_opening_pages():
    table = pd.read_csv(REPORTS / "tables" / "overview_headline.csv", dtype=str).query("system == 'quick'")
    columns = ["r", "paper's best r", "NLPD", "paper's best NLPD", "coverage"]
    expected = table[columns].map(lambda cell: cell.split()[0]).agg(" | ".join, axis=1).tolist()
    assert re.findall(r"(?m)^\| [^|]+ \| ([-\d. |]+) \|$", (ROOT / "README.md").read_text()) == expected


def test_a_figure_is_saved_with_the_same_bytes_each_time(tmp_path):
    for folder in "ab":
        figure, axis = plt.subplots(figsize=(2, 1), layout="constrained")
        axis.plot([0, 1], "o-")
        Study("any", read_profile("smoke"), tmp_path / folder).figure("any_line", figure)
    for name in "any_line.png", "any_line.svg":
        assert len({(tmp_path / folder / "figures" / name).read_bytes() for folder in "ab"}) == 1


def test_a_misspelt_notebook_parameter_is_an_error(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean 'profile'"):
        papermill.execute_notebook(
            ROOT / "nbs" / "study" / "full-size.ipynb",
            tmp_path / "out.ipynb",
            {"profle": "smoke", "train": "false"},
            cwd=ROOT,
            progress_bar=False,
        )


def test_every_committed_run_opens():
    records = sorted((ROOT / "reports" / "runs").glob("*/run.json"))
    for path in records:
        record = json.loads(path.read_text())
        stored, store = Run(record["function"], record["arguments"]), Store(path.parent.parent)
        assert store.record(stored) == record and all(
            len(store.table(stored, name)) for name in record["tables"]
        )
    assert records


@pytest.fixture
def study(tmp_path, monkeypatch):
    """The laptop profile, with an empty store."""
    monkeypatch.setattr(Profile, "folder", tmp_path)
    return Study("in-domain", read_profile("laptop"), tmp_path)


@pytest.fixture
def old_run(study):
    """A sparse GP that was stored before records had a revision."""
    shutil.copytree(FIXTURES / "runs-format-1", study.store.folder)
    (path,) = study.store.folder.glob("*/run.json")
    record = json.loads(path.read_text())
    assert record["format_version"] == 1 and "revision" not in record
    return Run(record["function"], record["arguments"])


def made_up(stored, tables, **chosen):
    """A result of today's revision."""
    record = {"format_version": 1, "revision": stored.revision, "tables": sorted(tables), "chosen": chosen}
    return tables, record | {"hardware": "none", "seconds": 1}


def store_errors(each, method, errors, **chosen):
    """Store a first seed whose predictions miss the labels of each split by plus or minus so much."""
    stored, tables = each.runs(method)[0], {}
    for split in stored.needs:
        labels = part_of(split).score
        misses = errors.get(split, 0) * (-1) ** np.arange(len(labels))
        tables[split] = pd.DataFrame({"mean": labels + misses, "std": 0.1})
    each.study.store.save(stored, made_up(stored, tables, **chosen))


def test_a_run_without_a_revision_opens_is_counted_and_is_recomputed_once(study, old_run, monkeypatch):
    monkeypatch.setitem(EXPERIMENTS, "old", Experiment("", lambda profile: [old_run]))
    assert len(study.results(old_run, "ebmsass.test")[0]) == 300
    assert "`sparse-gp` that this page reads are older" in study.table("any", [{"r": 1}], "").text
    for system in "mlp", "sparse-gp †":
        text = study.table("any", [{"system": system}], "", marks_outdated=True).text
        assert ("† Some runs" in text) == ("are older" in text) == ("†" in system)
    summary, _, line = plan(["old"], study.profile, detailed=True)
    assert "1 of 1 run stored, 1 of them outdated" in summary and line.startswith("outdated")

    results = [made_up(old_run, {"new": pd.DataFrame({"mean": [1]})})]
    monkeypatch.setattr(queue, "execute", lambda run, device: results.pop())
    assert not queue.run_missing([old_run], study.store) and not queue.run_missing([old_run], study.store)
    assert not results and study.store.state(old_run) == "stored"
    assert sorted(path.name for path in study.store.folder.rglob("*")) == [
        old_run.name,
        "new.csv.gz",
        "run.json",
    ]


@pytest.mark.parametrize("step", ["writing the record", "the last move"])
def test_an_outdated_run_survives_a_kill_while_it_is_replaced(study, old_run, monkeypatch, step):
    before, rename = study.store.table(old_run, "ebmsass.test"), Path.rename
    result = made_up(old_run, {"ebmsass.test": pd.DataFrame({"mean": [1]})})

    def kill(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if step == "writing the record":
            patch.setattr("uncreg.study.store.write_text", kill)
        else:
            patch.setattr(
                Path, "rename", lambda old, new: (kill if old.suffix == ".new" else rename)(old, new)
            )
        study.store.save(old_run, result)
    assert study.store.state(old_run) == "outdated" and study.store.table(old_run, "ebmsass.test").equals(
        before
    )
    study.store.save(old_run, result)
    assert study.store.state(old_run) == "stored" and len(list(study.store.folder.iterdir())) == 1


def test_a_run_follows_the_revision_of_a_method_that_its_arguments_do_not_name(old_run):
    plain = Run("coverage.coverage", {"data": "stsb"})
    marked = replace(plain, method="sparse-gp")
    assert marked.name == plain.name and marked.revision == old_run.revision > plain.revision


def test_the_queue_starts_with_the_six_end_to_end_systems_under_their_stored_names():
    names = [each.name for each in EXPERIMENTS["full-size"].runs(read_profile("laptop"))]
    assert names[:3] == ["stsb_mlp_2ba15488", "stsb_mlp-mc_01b8a163", "stsb_conv_67b05209"]
    assert names[6] == "ebmsass_mlp_d2546a3b" and names[11] == "ebmsass_conv-bbb_9e0ef4e8"
    assert len(set(names)) == len(names)


@needs_data
def test_a_verdict_moves_to_the_papers_size_only_when_all_of_its_runs_are_there(study):
    def judged():
        return evidence([at_both_sizes(study, "stsb")], lead("r", "mlp", "conv"))["STS-B"]

    large, small = at_both_sizes(study, "stsb")
    assert judged() is None
    store_errors(small, "mlp", {"stsb.test": 1})
    store_errors(small, "conv", {"stsb.test": 0.5})
    store_errors(large, "mlp", {"stsb.test": 0.1})
    assert judged().basis == "small encoders" and judged().values[0] < 0
    store_errors(large, "conv", {"stsb.test": 0.3})
    assert judged().basis == "the paper's size" and judged().values[0] > 0


@needs_data
def test_the_constant_sigma_comes_from_dev_rows_and_never_from_test_rows(study):
    stsb, ebmsass = Comparison(study, "stsb"), Comparison(study, "ebmsass")
    store_errors(stsb, "mlp-mc", {"stsb.dev": 2, "stsb.test": 1})
    store_errors(ebmsass, "mlp-mc", {"ebmsass.test": 1}, validation_rmse=2)
    store_errors(ebmsass, "conv-mc", {"ebmsass.test": 1})
    for each in stsb, ebmsass:
        assert each.value(CONSTANT, "mlp-mc")[0] == pytest.approx(np.log(2) + 1 / 8, abs=1e-4)
    assert CONSTANT not in ebmsass.measures("conv-mc")
    text = results_table(study, "any", entries([stsb, ebmsass], ["mlp-mc", "conv-mc"]), "", table=2).text
    assert "**is better** for `mlp-mc` on STS-B and EBMSASS" in text
    assert "Not run: `conv-mc` on STS-B" in text and "EBMSASS has no dev split" in text


@needs_data
def test_the_gp_has_learnt_its_noise_on_stsb():
    stsb = Comparison(Study("in-domain", read_profile("laptop"), ROOT / "reports"), "stsb")
    assert stsb.value("SHP", "sparse-gp")[0] < 1.7 and stsb.value("coverage", "sparse-gp")[0] > 0.8


@needs_data
def test_the_run_with_the_authors_steps_differs_from_our_mlp_in_its_steps_alone():
    def means(of):
        return execute(of, "cpu")[0]["wmt20-en-zh.test"]["mean"]

    runs = step_runs(read_profile("smoke"), "wmt20-en-zh")
    ours, theirs = runs[True], runs[False]
    corrected = replace(theirs, arguments=theirs.arguments | {"bias_correction": True})
    assert np.allclose(means(corrected), means(ours), atol=1e-6)
    assert not np.allclose(means(theirs), means(ours), atol=1e-4)


def test_reused_dev_outputs_stay_in_order_around_a_row_that_fitting_left_out():
    train, dev = reviews(40), reviews(12, seed=1)
    dev.loc[3] = train.loc[0]
    model = TextRegressor("mlp", TINY, settings={"epochs": 1})
    with pytest.warns(UserWarning) as caught:
        model.fit(train.review, train.stars, dev=(dev.review, dev.stars))
    assert any("Left out 1 dev row" in str(each.message) for each in caught)
    rows = model.fitted_.inputs.read(dev.review)
    assert np.allclose(dev_outputs(model, rows).means, model.predictor_.outputs(rows).means, atol=1e-5)


def test_the_paper_profile_prints_its_plan_and_runs_nothing():
    plan = run("study", "in-domain", "--profile", "paper", "--plan").stdout
    assert "bert-base-nli-mean-tokens" in plan and "'rate': '1e-5, 2e-5'" in plan
    assert "Did you mean 'in-domain'" in run("study", "indomain", code=2).stderr


def test_the_device_benchmark_needs_no_data_set(monkeypatch):
    monkeypatch.delenv("UNCREG_DATA", raising=False)
    assert run("benchmark", "device", "--profile", "smoke").stdout.count("×") == 4


@needs_data
def test_the_speed_benchmark_runs_every_peer():
    table = run("benchmark", "speed", "--profile", "smoke").stdout
    assert table.count("×") == 7 and "MAPIE" in table and "CrossEncoderTrainer" in table
