"""`uncreg estimate` and `uncreg select --random`, on files."""

import json
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import FIXTURES, TINY, read, reviews, run, unseen

from uncreg import estimate

ROOT = Path(__file__).resolve().parent.parent
JUDGED = "estimate", "judged.csv", "--label", "stars", "--score", "judge"
PAIRED = "--by", "system", "--item", "prompt"


@pytest.fixture
def judged(folder):
    """Three systems on 200 prompts, 25 of them labelled. The judge favours `old`, which is the worst."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"system": np.repeat(["old", "new", "007"], 200), "prompt": np.tile(range(200), 3)})
    stars = random.normal(np.repeat([2.5, 3.5, 3.5], 200), 0.6)
    rows["judge"] = random.normal(stars + 2 * (rows.system == "old"), 0.3).round(2)
    rows["stars"] = np.where(rows.prompt < 25, stars.round(2), np.nan)
    rows.to_csv("judged.csv", index=False)
    return rows


def answer(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def test_the_command_gives_the_functions_numbers_in_every_form(judged):
    expected = estimate(judged.stars, judged.judge, judged.system, judged.prompt)
    found = answer(*JUDGED, *PAIRED, "--width", 0.1, "--out", "groups.parquet")
    groups, differences = pd.DataFrame(found["groups"]), pd.DataFrame(found["differences"])
    assert groups.pop("more_labels").tolist() == expected.more_labels(0.1)[groups.group].tolist()
    assert differences.pop("clear").tolist() == [True, True, False] and not found["warnings"]
    pd.testing.assert_frame_equal(groups, expected.leaderboard.reset_index(drop=True))
    pd.testing.assert_frame_equal(differences, expected.differences)
    pd.testing.assert_frame_equal(pd.read_parquet("groups.parquet"), pd.DataFrame(found["groups"]))
    text = run(*JUDGED, *PAIRED).stdout
    assert re.match("(new and 007|007 and new) tie for first", text) and "drawn at random" in text
    assert groups.estimate.is_monotonic_decreasing and groups.rank_upper.tolist() == [2, 2, 3]
    assert re.search(r"new - old +[01]\.\d+ .* yes", text)
    assert run(*JUDGED, "--out", "-").stdout.splitlines()[1].startswith("all,600,75,")


def test_scores_from_columns_do_not_import_torch(judged):
    code = "import sys; from uncreg.cli.main import app; app(standalone_mode=False); assert 'torch' not in sys.modules"
    subprocess.run(
        [sys.executable, "-c", code, *JUDGED, "--report", "page.html"], check=True, capture_output=True
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("more", [(), ("--threshold", 3)])
def test_names_stay_text_and_groups_without_bounds_are_shown(judged, more):
    names = {"old": "<script>alert(1)</script>", "new": "=1+1", "007": r"$\oops$ 模型"}
    unlabelled = (judged.system == "old") | ((judged.system == "new") & (judged.prompt > 0))
    judged.assign(system=judged.system.map(names), stars=judged.stars.mask(unlabelled)).to_csv("judged.csv")
    flags = *JUDGED, *PAIRED, *more, "--width", 0.01
    result = run(*flags, "--out", "groups.csv", "--report", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert "<script" not in page and "There is no label in group" in page and "The scores alone" in page
    assert "nan" not in result.stdout and "Glyph" not in result.stderr
    assert "'=1+1" in set(read("groups.csv").group) and answer(*flags)["groups"][-1]["estimate"] is None
    assert "could rank anywhere" in result.stdout


def test_rows_that_are_not_used_are_counted(judged):
    judged.loc[[30, 31], "system"] = None
    judged.assign(label_source=np.where(judged.prompt < 5, "selected", "")).to_csv("judged.csv", index=False)
    found = answer(*JUDGED, *PAIRED)
    assert [(group["rows"], group["labelled"]) for group in found["groups"]] == [
        (200, 20),
        (200, 20),
        (198, 20),
    ]
    assert "Not using 15 labels" in found["warnings"][0] and "(lines 32, 33)" in found["warnings"][1]


def test_a_total_is_left_out_and_a_wild_label_is_named(judged):
    clean = answer(*JUDGED)["overall"]
    pd.concat([judged, judged[["judge", "stars"]].sum().to_frame().T]).to_csv("judged.csv", index=False)
    found = answer(*JUDGED)
    assert found["overall"] == clean and "line 602" in found["warnings"][0]
    judged.assign(stars=judged.stars.mask(judged.index == 3, 99)).to_csv("judged.csv", index=False)
    assert "such as 99 (line 5)" in run(*JUDGED).stderr


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"stars": None}, (), "no randomly drawn label in the column 'stars'"),
        ({"stars": "good"}, (), "line 2: 'good' in column 'stars'"),
        ({"system": "old"}, PAIRED, "only one group, 'old'"),
        ({"system": ""}, PAIRED, "'system' of judged.csv is empty"),
        ({}, ("--score", "stars"), "given twice"),
        ({}, ("--by", "sytem"), "Did you mean 'system'"),
        ({}, ("--text", "system"), "one source of scores"),
        ({}, ("--width", 0), "positive number"),
        ({}, ("--range", 5, 1), "a low and a higher number"),
        ({}, ("--levels", "good"), "two or more different verdicts"),
        ({"stars": "fine"}, ("--levels", "bad,good"), "'fine' in column 'stars' is not one of the --levels"),
        ({"judge": "safe"}, (), "'safe' in column 'judge' is not a number or a known verdict"),
        ({}, ("--labels", "judged.csv"), "go together"),
        ({}, ("--versus", "system"), "--by and --versus once each"),
        ({}, ("--every", "month"), "--every needs --time"),
        ({}, ("--time", "prompt", "--every", "month"), "is not a date"),
        ({"day": "2024-01-01"}, ("--time", "day"), "give the period with --every"),
        ({"day": "2024-01-01"}, ("--time", "day", "--every", "monthly"), "Did you mean 'month'"),
        (
            {"day": ["2024-01-01"] * 599 + ["soon"]},
            ("--time", "day", "--every", "day"),
            "line 601: the time 'soon'",
        ),
        ({}, ("--drawn-by", "prompt"), "at which no row is labelled"),
        ({}, ("--drawn-by", "stars"), "2 to 11 classes"),
        ({"label_drawn_by": "topic"}, (), "drawn within 'topic', which judged.csv lacks"),
        ({}, ("--threshold", "nan"), "finite number"),
        ({}, ("--out", "judged.csv"), "would overwrite an input"),
        ({}, ("--report", "judged.csv"), "would overwrite an input"),
        ({}, ("--out", "-", "--json"), "both write to standard output"),
    ],
)
def test_a_mistake_is_named(judged, change, flags, message):
    judged.assign(**change).to_csv("judged.csv", index=False)
    assert message in run(*JUDGED, *flags, code=2).stderr


def hard(name, *flags, **options):
    return run("estimate", FIXTURES / "evaluations" / f"{name}.csv", *flags, **options)


HUMAN, FLIPS = (
    ("--label", "human", "--score", "judge"),
    ("--label", "correct", "--by", "model", "--item", "question"),
)
SHEET = "--labels", FIXTURES / "evaluations" / "split-labels.csv", "--id", "id"


@pytest.mark.parametrize(
    ("name", "flags", "printed"),
    [
        ("paired-3-flips", (*FLIPS, "--score", "judge"), r"tie for first.* 3.0% +0.0% to 7.3% +no"),
        ("paired-0-flips", (*FLIPS, "--score", "judge"), r"0.0% +-2.6% to 2.6% +no"),
        ("labels-only", FLIPS, r"^new ranks first.*ahead of old.* 20.0% +9.2% to 32.1% +yes"),
        ("all-pass", HUMAN, r"100.0% \(90% interval: 94.9% to 100.0%"),
        ("verdict-words", HUMAN, r"share of PASS in human is 70.8% \(90% interval: 64.0% to 76.7%"),
        ("verdict-words", (*HUMAN, "--levels", "pass,fail"), r"share of FAIL in human is 29.2%"),
        ("split-scores", (*HUMAN, *SHEET), r"70.8% \(90% interval: 64.0% to 76.7%"),
        ("balanced-labels", (*HUMAN, "--drawn-by", "human"), r"is 85.9%"),
        (
            "uneven-clusters",
            (*FLIPS[:2], "--score", "judge", "--group", "passage"),
            r"72.6% .*: 58.1% to 83.5%",
        ),
        ("minus-one", ("--label", "score", "--score", "judge", "--range", 1, 10), r"is 7.04"),
    ],
)
def test_files_of_real_evaluations_get_the_right_answer(name, flags, printed):
    assert re.search(printed, hard(name, *flags).stdout, re.DOTALL)


def test_a_failure_code_and_a_draw_by_the_label_are_named():
    assert "-1 (lines 20, 28, 31, 42, 53, 77, 80, 82)" in hard("minus-one", "--label", "score").stderr
    assert "not a random draw" in hard("balanced-labels", *HUMAN, code=2).stderr
    assert "a --score that tells" in hard("balanced-labels", *HUMAN[:2], "--drawn-by", "human", code=2).stderr


@pytest.mark.parametrize(
    ("words", "flags", "name"),
    [
        (("No", "Yes"), (), "rows.csv"),
        ((False, True), (), "rows.csv"),
        ((False, True), (), "rows.json"),
        (("unsafe", "safe"), ("--levels", "unsafe,safe"), "rows.csv"),
        ((2, 1), ("--levels", "2,1"), "rows.csv"),
    ],
)
def test_other_words_give_the_same_share(folder, words, flags, name):
    rows = read(FIXTURES / "evaluations" / "verdict-words.csv").map({"FAIL": words[0], "PASS": words[1]}.get)
    rows.to_csv(name, index=False) if name.endswith("csv") else rows.to_json(name, orient="records")
    assert answer("estimate", name, *HUMAN, *flags)["overall"]["estimate"] == pytest.approx(0.708, abs=5e-4)


def test_repeated_and_unmatched_ids_are_named(folder):
    sheet, flags = read(SHEET[1]), (*HUMAN, "--labels", "sheet.csv", "--id", "id")
    pd.concat([sheet, pd.DataFrame({"id": ["x9"], "human": 0})])[::-1].to_csv("sheet.csv", index=False)
    result = hard("split-scores", *flags)
    assert "70.8%" in result.stdout and "id 'x9' of sheet.csv (line 2)" in result.stderr
    assert "would overwrite an input" in hard("split-scores", *flags, "--out", "sheet.csv", code=2).stderr
    pd.concat([sheet, sheet[:1]]).to_csv("sheet.csv", index=False)
    assert "repeats the id '2' (lines 2, 62)" in hard("split-scores", *flags, code=2).stderr
    sheet.assign(id=sheet.id + 1000).to_csv("sheet.csv", index=False)
    assert "No id matches" in hard("split-scores", *flags, code=2).stderr


@pytest.mark.parametrize("flag", ["--by", "--drawn-by"])
@pytest.mark.parametrize("whole", [False, True])
def test_a_draw_within_verdicts_is_read_back_with_no_flag(folder, flag, whole):
    random = np.random.default_rng(0)
    truth = random.random(2000) < 0.85
    pool = pd.DataFrame(
        {"id": range(2000), "judge": np.where(truth ^ (random.random(2000) < 0.1), "pass", "fail")}
    )
    pool.to_csv("pool.csv", index=False)
    run(
        "select",
        "pool.csv",
        "--random",
        "--to-label",
        50,
        flag,
        "judge",
        "--out",
        "sheet.csv",
        *["--whole"] * whole,
    )
    sheet = read("sheet.csv")
    sheet = sheet.assign(label=np.where(sheet.label_source == "random", truth[sheet.id], np.nan))
    sheet.to_csv("sheet.csv", index=False)
    expected = sheet.groupby("judge").label.mean() @ pool.judge.value_counts(normalize=True)
    files = ["sheet.csv"] if whole else ["pool.csv", "--labels", "sheet.csv", "--id", "id"]
    for scores in (), ("--score", "judge"):
        found = answer("estimate", *files, "--label", "label", *scores)
        assert found["overall"]["estimate"] == pytest.approx(expected) and not found["warnings"]


def test_every_group_has_its_own_whole_name(judged):
    long = [f"a-very-long-prefix-of-a-checkpoint-{size}-and-an-equally-long-suffix" for size in ("1b", "7b")]
    names = np.repeat([*long, "overall", "caf\u00e9", "cafe\u0301"], 120)
    rows = judged.sample(frac=1, random_state=0).assign(name=names, half=np.tile(["x", "y"], 300))
    rows.to_csv("judged.csv", index=False)
    lines = run(*JUDGED, "--by", "name").stdout.split("\n\n")[1].splitlines()[1:]
    assert sorted(line.split()[0] for line in lines) == sorted([*long, "overall", "(overall)", "caf\u00e9"])
    groups = {
        each["group"]: each["rows"] for each in answer(*JUDGED, "--by", "name", "--by", "half")["groups"]
    }
    assert len(groups) == 8 and groups["caf\u00e9 / x"] == 120


def test_a_trend_has_its_periods_in_order_and_compares_each_with_the_one_before(folder):
    random, days = np.random.default_rng(0), pd.date_range("2023-11-01", "2024-02-29", 1600)
    shops = np.tile(["north", "south"], 800)
    stars = random.normal(4 - ((days.year == 2024) & (shops == "south")), 0.5)
    rows = pd.DataFrame({"day": days.date, "shop": shops, "judge": random.normal(stars, 0.3)})
    rows.assign(stars=np.where(random.random(1600) < 0.2, stars, np.nan))[::-1].to_csv(
        "judged.csv", index=False
    )
    flags = *JUDGED, "--time", "day", "--every", "month"
    found, months = answer(*flags), ["2023-11", "2023-12", "2024-01", "2024-02"]
    assert [each["group"] for each in found["groups"]] == months
    assert [(each["second"], each["first"]) for each in found["differences"]] == list(pairwise(months))
    found = answer(*flags, "--by", "shop", "--report", "page.html")
    assert len(found["differences"]) == 6 and found["headline"].endswith("clearly fell in south / 2024-01.")
    assert "The trend" in Path("page.html").read_text(encoding="utf-8")


def few_labels(rows, labelled, seed=1):
    frame = reviews(rows, seed)
    return frame.assign(stars=frame.stars.where(frame.index < labelled))


def test_a_saved_model_scores_the_rows_that_it_was_not_trained_on(folder, saved):
    pd.concat([few_labels(500, 40), reviews(300)[:50]]).to_csv("new.csv", index=False)
    found = answer("estimate", "new.csv", "--label", "stars", "--model", saved)
    overall, messages = found["overall"], " ".join(found["warnings"])
    assert overall["labelled"] <= 40 and 450 < overall["rows"] <= 500
    assert f"Left out {550 - overall['rows']} rows that the model was trained on" in messages
    assert overall["lower"] < 3 < overall["upper"] and overall["effective_labels"] > 1.5 * overall["labelled"]


def test_a_saved_models_range_bounds_a_group_of_two_labels(folder, saved):
    rows = unseen(60).assign(shop=["a"] * 50 + ["b"] * 10)
    rows.assign(stars=[*rows.stars[:50], 1.5, 4.5, *[None] * 8]).to_csv("new.csv", index=False)
    groups = answer("estimate", "new.csv", "--label", "stars", "--model", saved, "--by", "shop")["groups"]
    assert [(each["lower"], each["upper"]) for each in groups if each["group"] == "b"] == [(1, 5)]


def test_a_model_that_saw_every_label_is_refused_and_a_released_one_cannot_tell(folder, saved):
    reviews(300)[:50].assign(length=range(50)).to_csv("seen.csv", index=False)
    flags = "estimate", "seen.csv", "--label", "stars", "--model"
    assert "give --text in place of --model" in run(*flags, saved, code=2).stderr
    assert "cannot tell which rows" in run(*flags, FIXTURES / "format-1" / "numbers").stderr


def test_cross_fitting_gains_from_texts_and_not_from_noise(folder):
    frame = few_labels(600, 120)
    frame.loc[599, "review"] = ""
    frame.to_csv("new.csv", index=False)
    flags = "estimate", "new.csv", "--label", "stars", "--encoder", TINY, "--text"
    signal, noise = (answer(*flags, column)["overall"] for column in ("review", "reply"))
    assert signal["rows"] == 600 and signal["lower"] < 3 < signal["upper"]
    assert signal["effective_labels"] > 180 and noise["effective_labels"] < 130
    few_labels(50, 9).to_csv("new.csv", index=False)
    assert "at least 10 unrelated texts" in run(*flags, "review", code=2).stderr


def test_a_random_draw_is_paired_keeps_every_row_and_tops_up(judged):
    flags = "select", "judged.csv", "--random", "--to-label", 10, "--label", "stars", *PAIRED
    assert "Drew 30 of 600 rows" in run(*flags, "--whole", "--out", "whole.csv").stdout
    whole = read("whole.csv", dtype={"system": str})
    assert whole.pop("label_drawn_by").dropna().tolist() == ["system"] * 30
    assert whole.pop("label_source").notna().tolist() == [True] * 30 + [False] * 570
    assert (whole.prompt[:30].value_counts() == 3).all() and whole.prompt[:30].min() >= 25
    pd.testing.assert_frame_equal(judged[["system", "prompt"]].merge(whole), judged)
    run(*flags, "--seed", 1, "--out", "other.csv")
    assert len(read("other.csv")) == 30 and set(read("other.csv").prompt) != set(whole.prompt[:30])


def test_a_random_draw_by_group_says_which_groups_ran_out(judged, saved):
    judged[195:].drop(columns="stars").to_csv("pool.csv", index=False)
    result = run(
        "select", saved, "pool.csv", "--random", "--to-label", 8, "--by", "system", "--out", "drawn.csv"
    )
    assert "fewer than 8 unlabelled rows in group 'old'" in result.stderr
    drawn = read("drawn.csv")
    assert (
        drawn.system.value_counts().to_dict() == {"new": 8, "007": 8, "old": 5} and drawn.stars.isna().all()
    )


def test_a_random_draw_does_not_avoid_the_rows_that_a_model_labelled(judged):
    judged.assign(label=1, label_source="pseudo").to_csv("pool.csv", index=False)
    assert (
        "in 5 drawn rows"
        in run("select", "pool.csv", "--random", "--to-label", 5, "--out", "drawn.csv").stderr
    )
    assert read("drawn.csv").label.isna().all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--to-label", 5), "Only --random needs no model"),
        (("--random",), "--random takes --to-label N"),
        (("--random", "--to-label", 0), "at least 1"),
        (("--random", "--to-label", 5, "--label", "judge"), "no unlabelled row"),
    ],
)
def test_a_mistake_in_a_draw_is_named(judged, flags, message):
    assert message in run("select", "judged.csv", *flags, "--out", "drawn.csv", code=2).stderr
