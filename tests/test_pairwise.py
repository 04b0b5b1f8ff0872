"""Ratings from pairwise verdicts, against `choix`, `statsmodels` and known truths."""

import json

import choix
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import needs_data, run
from scipy.special import expit

from uncreg import UncregError, UncregWarning, estimate, load_dataset

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
TRUTH = pd.Series([-0.9, -0.2, 0.3, 0.8], list("ABCD"))


def battles(rows, labelled, seed=0):
    """Uneven match-ups with ties. The judge favours the first position, and B."""
    random = np.random.default_rng(seed)
    pairs = np.array(list(map(list, ["AB", "BC", "CD", "DB", "CA"])))
    a, b = pairs[random.choice(5, rows, p=[0.4, 0.1, 0.3, 0.1, 0.1])].T
    chance, luck = expit(TRUTH[a].to_numpy() - TRUTH[b].to_numpy()), random.random(rows)
    won = np.where(abs(luck - chance) < 0.05, 0.5, luck < chance)
    judge = random.normal(chance - luck + 0.1 + 0.2 * (a == "B") - 0.2 * (b == "B"), 0.1) > 0
    return pd.DataFrame(
        {"a": a, "b": b, "won": np.where(np.arange(rows) < labelled, won, np.nan), "judge": judge}
    )


def rated(rows, scores=None, **options):
    return estimate(rows.won, scores, rows.a, versus=rows.b, **options)


def by_choix(rows):
    names, wins = (
        sorted({*rows.a, *rows.b}),
        pd.concat([rows, rows.assign(a=rows.b, b=rows.a, won=1 - rows.won)]),
    )
    matrix = wins.pivot_table("won", "a", "b", "sum", 0).loc[names, names].to_numpy(dtype=float)
    return pd.Series(choix.ilsr_pairwise_dense(matrix, tol=1e-12, max_iter=1000), names)


def test_without_a_judge_the_ratings_are_those_of_choix_and_the_errors_a_sandwich():
    rows = battles(3000, 2000)
    result, rows = rated(rows), rows.dropna()
    found = result.groups.set_index("group").sort_index()
    assert np.allclose(found.estimate, by_choix(rows), atol=1e-7)
    design = (pd.get_dummies(rows.a, dtype=float) - pd.get_dummies(rows.b, dtype=float)).drop(columns="A")
    theirs = sm.GLM(rows.won, design, sm.families.Binomial()).fit(cov_type="HC0").conf_int(0.1)
    ours = result.differences.query("first == 'A' or second == 'A'")
    assert np.allclose(np.sort(ours.upper - ours.lower), np.sort(theirs[1] - theirs[0]), rtol=0.01)
    others = [expit(rating - found.estimate.drop(name)).mean() for name, rating in found.estimate.items()]
    assert np.allclose(found.win_rate, others) and (found.win_rate_lower < found.win_rate).all()


@needs_data
def test_on_pandalm_the_ratings_are_those_of_choix():
    rows = load_dataset("pandalm")["all"].rename(columns={"system": "a", "versus": "b", "score": "won"})
    assert np.allclose(rated(rows).groups.set_index("group").estimate.sort_index(), by_choix(rows), atol=1e-7)


@pytest.mark.parametrize("by_verdict", [False, True])
def test_a_judge_that_favours_a_system_and_a_position_narrows_the_intervals_without_bias(by_verdict):
    joint, alone = [], []
    for seed in range(150):
        rows = battles(2000, 2000, seed)
        drawn = (
            rows.groupby("judge").cumcount() < np.where(rows.judge, 150, 50)
            if by_verdict
            else rows.index < 200
        )
        rows, options = (
            rows.assign(won=rows.won.where(drawn)),
            {"drawn_by": rows.judge if by_verdict else None},
        )
        joint.append(rated(rows, rows.judge, **options).groups)
        alone.append(rated(rows, **options).groups)
    joint, alone = (
        pd.concat(each).assign(truth=lambda table: table.group.map(TRUTH)) for each in (joint, alone)
    )
    for table in joint, alone:
        assert 0.87 <= table.truth.between(table.lower, table.upper).mean() <= 0.94
        assert (table.estimate - table.truth).groupby(table.group).mean().abs().max() < 0.07
    assert (joint.upper - joint.lower).mean() < 0.85 * (alone.upper - alone.lower).mean()


def test_copies_of_a_comparison_in_one_cluster_add_nothing():
    rows = battles(300, 300)
    copies = pd.concat([rows] * 4)
    once, four = rated(rows).groups, rated(copies, group=copies.index).groups
    assert np.allclose(four.upper - four.lower, once.upper - once.lower, rtol=0.03)


def test_ties_alone_leave_the_ratings_equal_and_uncertain():
    found = rated(battles(200, 200).assign(won=0.5)).groups
    assert np.allclose(found.estimate, 0) and (found.upper > 0.01).all() and (found.rank_upper == 4).all()


@pytest.mark.parametrize(
    ("games", "message"),
    [
        ("AB1 AB0 CD1 CD0 DE1 DE0", "links the systems 'A', 'B' to the systems 'C', 'D', 'E'"),
        ("AB1 AC1 BC1 BC0", "system 'A' never lost"),
        ("AB1 AB0 AC1 CB0", "system 'C' never won"),
        ("AB1 AB0 BC1 CD1 CD0", "systems 'A', 'B' never lost"),
        ("AB1 AB2", "--levels 2,0,1"),
        ("AA1 BB0", "name the same system"),
    ],
)
def test_ratings_that_do_not_exist_are_refused_by_name(games, message):
    with pytest.raises(UncregError, match=message):
        rated(pd.DataFrame(map(list, games.split()), columns=["a", "b", "won"]).astype({"won": float}))


def test_a_system_that_meets_itself_is_left_out():
    rows = battles(200, 200)
    with pytest.warns(UncregWarning, match="1 row in which a system meets itself"):
        found = rated(pd.concat([rows, rows[:1].assign(b=rows.a[0])]))
    pd.testing.assert_frame_equal(found.groups, rated(rows).groups)


@pytest.mark.parametrize("coding", ["numbers", "names", "columns", "levels"])
def test_the_command_reads_each_way_of_naming_a_winner(folder, coding):
    rows = battles(600, 200)
    words = {
        "numbers": (1, 0, 0.5),
        "names": (rows.a, rows.b, "Tie"),
        "columns": ("model_a", "model_b", "tie (bothbad)"),
        "levels": (1, 2, 0),
    }[coding]
    written = pd.DataFrame({"model_a": rows.a, "model_b": rows.b})
    for name in "won", "judge":
        written[name] = np.select([rows[name] == value for value in (1, 0, 0.5)], list(words), None)
    written.to_csv("battles.csv", index=False)
    flags = (
        "--label",
        "won",
        "--score",
        "judge",
        "--by",
        "model_a",
        "--versus",
        "model_b",
        "--report",
        "page.html",
    )
    found = json.loads(
        run("estimate", "battles.csv", *flags, "--json", *["--levels=2,0,1"] * (coding == "levels")).stdout
    )
    pd.testing.assert_frame_equal(
        pd.DataFrame(found["groups"]), rated(rows, rows.judge).leaderboard.reset_index(drop=True)
    )
    assert not found["warnings"] and "The scores alone" in (folder / "page.html").read_text(encoding="utf-8")
