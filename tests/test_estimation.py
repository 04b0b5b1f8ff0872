"""`uncreg.estimate` against independent libraries, and against known truths over repeated draws."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from uncreg import UncregError, UncregWarning, estimate
from uncreg.estimation.intervals import MeanTable, Scale, interval
from uncreg.estimation.mean import regression_mean

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::uncreg.UncregWarning")
BOUNDS = ["lower", "upper"]


def judged(shape, labelled, r=0.87, seed=0):
    """Labels of mean 0 on the first rows of the last axis, and scores that have the correlation r with them."""
    random = np.random.default_rng(seed)
    scores = random.normal(size=shape)
    labels = r * scores + np.sqrt(1 - r**2) * random.normal(size=shape)
    labels[..., labelled:] = np.nan
    return labels, scores


def by_rows(labels, scores, paired=False, **options):
    """`estimate` on (groups, rows) arrays."""
    groups, items = np.indices(labels.shape).reshape(2, -1)
    scores = None if scores is None else scores.ravel()
    return estimate(labels.ravel(), scores, groups, items if paired else None, **options)


def widths(table):
    return (table.upper - table.lower).to_numpy()


def covered(table, truth=0):
    return ((table.lower <= truth) & (truth <= table.upper)).mean()


def said(function, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always", category=UncregWarning) as caught:
        function(*arguments, **options)
    return " ".join(str(each.message) for each in caught)


def test_with_many_labels_it_agrees_with_ppi_py():
    from ppi_py import ppi_mean_ci

    labels, scores = judged(20_000, 2000)
    theirs = np.ravel(ppi_mean_ci(labels[:2000], scores[:2000] + 1, scores[2000:] + 1, alpha=0.1))
    ours = estimate(labels, scores + 1).groups[BOUNDS].to_numpy()[0]
    assert np.allclose(ours, theirs, atol=0.01 * np.ptp(theirs))


@pytest.mark.parametrize("paired", [False, True])
def test_without_scores_or_skew_the_intervals_are_students_and_welchs(paired):
    half = judged((2, 20), 8)[0] * [[1], [3]]
    labels = np.hstack([half, -half]) + [[2], [0]]
    result, (a, b) = by_rows(labels, None, paired), labels[:, ~np.isnan(labels[0])]
    test = stats.ttest_rel(a, b) if paired else stats.ttest_ind(a, b, equal_var=False)
    assert np.allclose(result.differences[BOUNDS], test.confidence_interval(0.9))
    assert np.allclose(result.groups[BOUNDS][:1], stats.ttest_1samp(a, 0).confidence_interval(0.9))
    assert np.allclose(result.groups.effective_labels, 16)


def test_a_difference_of_shares_is_newcombes_published_example():
    labels = np.r_[np.arange(70) < 56, np.arange(80) < 48]
    result = estimate(labels, None, np.repeat(["a", "b"], [70, 80]), level=0.95)
    assert result.is_share and np.allclose(result.differences[BOUNDS], [0.0524, 0.3339], atol=1e-4)


def test_when_every_row_is_labelled_the_scores_change_nothing():
    labels, scores = judged(30, 30)
    pd.testing.assert_frame_equal(estimate(labels, scores).groups, estimate(labels, None).groups)


@pytest.mark.parametrize(("r", "labelled", "ratio"), [(0.87, 20, 0.64), (0.87, 10, 0.77), (0, 20, 1.1)])
def test_coverage_and_width_over_draws(r, labelled, ratio):
    labels, scores = judged((1200, 500), labelled, r)
    means = MeanTable.of([regression_mean(y, x[:, None]) for y, x in zip(labels, scores, strict=True)])
    lower, upper = interval(means, 0.9, Scale())
    alone = 2 * stats.t.ppf(0.95, labelled - 1) * stats.sem(labels[:, :labelled], axis=1)
    assert 0.88 <= np.mean((lower < 0) & (upper > 0)) <= 0.93
    assert np.mean(upper - lower) <= ratio * alone.mean()


@pytest.mark.parametrize("labelled", [20, 50])
@pytest.mark.parametrize("kind", ["log-normal", "penalties"])
def test_skewed_labels_are_covered_by_an_interval_that_leans(kind, labelled):
    random, shape = np.random.default_rng(0), (1500, labelled)
    labels, truth = {
        "log-normal": (random.lognormal(0, 1.5, shape), np.exp(1.125)),
        "penalties": (-random.choice([0.0, 1, 5, 25], shape, p=[0.7, 0.2, 0.08, 0.02]), -1.1),
    }[kind]
    means = MeanTable.of([regression_mean(y, np.empty((labelled, 0))) for y in labels])
    lower, upper = interval(means, 0.9, Scale())
    assert np.mean((lower < truth) & (truth < upper)) >= 0.86
    assert np.mean((upper - means.estimate) - (means.estimate - lower)) * truth > 0


def test_a_difference_leans_when_one_group_is_skewed():
    labels = np.array([np.random.default_rng(0).lognormal(0, 1.5, 30), np.linspace(0, 0.01, 30)])
    for paired in False, True:
        (row,) = by_rows(labels, None, paired).differences.itertuples()
        assert row.upper - row.estimate > 1.2 * (row.estimate - row.lower)


@pytest.mark.parametrize(
    ("count", "labels", "method"),
    [(0, 100, "wilson"), (50, 50, "wilson"), (70, 200, "wilson"), (3, 40, "exact")],
)
def test_a_share_has_scipys_interval(count, labels, method):
    expected = stats.binomtest(count, labels).proportion_ci(0.9, method)
    assert np.allclose(estimate(np.arange(labels) < count).groups[BOUNDS], expected)


@pytest.mark.parametrize("labels", [20, 35, 50, 100, 200, 500])
def test_the_exact_coverage_of_a_share_never_falls_below_088(labels):
    found, shares = by_rows(np.tri(labels + 1, labels, -1), None).groups, np.linspace(0.01, 0.5, 491)[:, None]
    holds = (found.lower.to_numpy() <= shares) & (shares <= found.upper.to_numpy())
    assert (stats.binom.pmf(np.arange(labels + 1), labels, shares) * holds).sum(axis=1).min() >= 0.88


def flipped(wins, losses, pairs):
    """The result for two systems that agree on all but some items."""
    items = np.arange(pairs)
    return by_rows(1.0 * np.array([items < wins, items >= pairs - losses]), None, paired=True)


def test_a_paired_share_is_clear_only_when_mcnemars_exact_test_says_so():
    from statsmodels.stats.contingency_tables import mcnemar

    for wins, losses in np.ndindex(14, 4):
        p_value = mcnemar([[50, wins], [losses, 50 - wins - losses]]).pvalue
        assert len(flipped(wins, losses, 100).clear) == (p_value < 0.1), (wins, losses)


@pytest.mark.parametrize(("wins", "losses", "pairs"), [(0, 4, 21), (0, 0, 100), (2, 9, 300)])
def test_tangos_bound_is_where_a_numerical_score_test_rejects(wins, losses, pairs):
    bound = flipped(wins, losses, pairs).differences.lower[0]  # the side on which it is wider than Student's
    counts = wins, losses, pairs - wins - losses
    fit = optimize.minimize_scalar(
        lambda q: -stats.multinomial.logpmf(counts, pairs, [q + bound, q, 1 - 2 * q - bound]),
        bounds=(-bound, (1 - bound) / 2),
        options={"xatol": 1e-10},
    )
    z = (wins - losses - pairs * bound) / np.sqrt(pairs * (2 * fit.x + bound - bound**2))
    assert z == pytest.approx(stats.norm.ppf(0.95), abs=1e-4)


def test_the_exact_coverage_of_a_paired_difference_never_falls_below_088():
    wins, losses = np.transpose([each for each in np.ndindex(31, 31) if sum(each) <= 30])
    found = pd.concat(flipped(*each, 30).differences for each in zip(wins, losses, strict=True))
    for share, ratio in product([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5], [0, 0.25, 0.5, 1]):
        chances = stats.binom.pmf(wins, 30, share) * stats.binom.pmf(
            losses, 30 - wins, share * ratio / (1 - share)
        )
        assert chances @ ((found.lower <= share * (1 - ratio)) & (share * (1 - ratio) <= found.upper)) >= 0.88


def test_three_flips_are_not_clear_when_the_items_are_given_as_clusters():
    labels = np.arange(100) < [[60], [63]]
    assert by_rows(labels, None, group=np.tile(np.arange(100), 2)).clear.empty


@pytest.mark.parametrize("by_label", [False, True])
def test_a_draw_by_verdict_or_by_label_keeps_the_level(by_label):
    random = np.random.default_rng(0)
    truth = random.random((300, 600)) < 0.8
    judge = truth ^ (random.random(truth.shape) < 0.1)
    strata = truth if by_label else judge
    labels = np.where(np.where(strata, strata.cumsum(axis=1), (~strata).cumsum(axis=1)) <= 40, truth, np.nan)
    found = by_rows(labels, judge, drawn_by=(labels if by_label else judge).ravel()).groups
    assert covered(found, 0.8) >= 0.88 and abs(found.estimate.mean() - 0.8) < 0.01
    assert widths(found).mean() < (0.3 if by_label else 0.15)


def test_a_draw_by_a_label_of_three_classes_inverts_the_confusion_matrix():
    random = np.random.default_rng(0)
    truth = random.choice([1, 2, 5], 3000, p=[0.1, 0.2, 0.7])
    judge = np.where(random.random(3000) < 0.8, truth, random.choice([1, 2, 5], 3000))
    labels = pd.Series(truth).where(pd.Series(truth).groupby(truth).cumcount() < 60)
    confusion = pd.crosstab(judge, labels, normalize="columns")
    shares = np.linalg.solve(confusion, pd.Series(judge).value_counts(normalize=True).sort_index())
    assert estimate(labels, judge, drawn_by=labels).groups.estimate[0] == pytest.approx(shares @ [1, 2, 5])


def test_clusters_have_about_the_jackknife_error_of_statsmodels_and_keep_the_level():
    import statsmodels.api as sm

    random, clusters = np.random.default_rng(0), np.repeat(np.arange(30), np.tile([2, 4, 12], 10))
    labels = random.normal(size=(1500, 30))[:, clusters] + random.normal(size=(1500, 180))
    found = pd.concat([estimate(each, group=clusters).groups for each in labels], ignore_index=True)
    assert 0.88 <= covered(found) <= 0.95 and covered(by_rows(labels[:100], None).groups) < 0.7
    theirs = sm.OLS(labels[0], np.ones(180)).fit(cov_type="cluster", cov_kwds={"groups": clusters})
    assert found.estimate[0] == pytest.approx(theirs.params[0])
    assert 1 < np.sqrt(labels[0].var(ddof=1) / found.effective_labels[0]) / theirs.bse[0] < 1.1


def test_whole_clusters_of_labels_are_not_taken_for_a_biased_draw():
    scores, clusters = np.repeat(np.random.default_rng(1).normal(size=100), 40), np.arange(4000) // 40
    labels = np.where(clusters < 12, scores + np.random.default_rng(0).normal(size=4000), np.nan)
    assert said(estimate, labels, scores, group=clusters) == ""
    with pytest.raises(UncregError, match="not a random draw"):
        estimate(labels, scores)


def test_a_judge_that_seldom_fails_a_row_does_not_make_an_honest_draw_look_biased():
    labels, judge = np.where(np.arange(2000) < 10, 1.0, np.nan), np.ones(2000)
    judge[[0, 1, *range(1982, 2000)]] = labels[:2] = 0
    assert "not a random draw" not in said(estimate, labels, judge)


def test_all_ranks_hold_together():
    truth, held, spans = np.array([0, 0.01, 0.02, 0.3, 0.6, 1.5]), [], []
    for seed in range(150):
        labels, scores = judged((6, 100), 20, seed=seed)
        found = by_rows(labels + truth[:, None], scores).groups
        held.append(pd.Series(truth).rank(ascending=False).between(found.rank_lower, found.rank_upper).all())
        spans.append((found.rank_upper - found.rank_lower).to_numpy())
    assert np.mean(held) >= 0.88 and np.median(spans, axis=0)[[1, 5]].tolist() == [3, 0]


def test_bounds_stay_in_a_declared_range_even_when_labels_are_equal():
    assert estimate([1, 5], score_range=(1, 5)).groups[BOUNDS].to_numpy().tolist() == [[1, 5]]
    equal = estimate([5] * 50, score_range=(1, 5))
    assert not equal.is_share and np.allclose(equal.groups[BOUNDS], [1 + 4 * 0.9487, 5], atol=1e-3)
    assert not estimate([1] * 50, score_range=(1, 5)).is_share


def test_words_and_their_numbers_give_one_result():
    words = estimate(pd.Series(["Yes", "no", None, "yes"] * 10), pd.Series([True, False, True, False] * 10))
    pd.testing.assert_frame_equal(words.groups, estimate([1, 0, None, 1] * 10, [1, 0, 1, 0] * 10).groups)
    assert (
        estimate(["bad", "ok", "ok", "good", "good"], levels=["bad", "ok", "good"]).groups.estimate[0] == 0.6
    )


def test_a_result_plots_and_reports_itself(tmp_path):
    result = by_rows(*judged((2, 100), 20))
    result.report(tmp_path / "page.html")
    assert "tie for first" in (tmp_path / "page.html").read_text() and "tie for first" in result._repr_html_()


def test_small_groups_borrow_the_slope_and_not_the_judges_favour():
    labels, scores = judged((600, 200), 4)
    result = by_rows(labels, scores + 5 * (np.arange(600)[:, None] % 2))
    assert 0.88 <= covered(result.groups) <= 0.93 and 0.88 <= covered(result.differences) <= 0.94
    assert abs(result.groups.estimate[1::2].mean()) < 0.03
    assert widths(result.groups).mean() < 0.6 * widths(by_rows(labels, None).groups).mean()


def test_a_group_that_the_judge_cannot_read_keeps_its_level():
    labels, scores = judged((600, 200), 10)
    labels[:200] = judged((200, 200), 10, r=0, seed=1)[0]
    assert covered(by_rows(labels, scores).groups[:200]) >= 0.86


def test_a_judge_that_only_knows_hard_items_does_not_widen_a_paired_difference():
    random = np.random.default_rng(0)
    labels, scores = random.normal(size=300) + random.normal(0, [[[0.2]], [[0.5]]], (2, 20, 300))
    labels[:, 20:] = np.nan
    joint, alone = (by_rows(labels, each, paired=True).differences for each in (scores, None))
    assert (
        widths(joint).mean()
        < 1.05 * widths(alone).mean()
        < 0.3 * widths(by_rows(labels, None).differences).mean()
    )


def test_items_that_are_labelled_in_only_some_groups_keep_the_level():
    tables = []
    for seed in range(40):
        random = np.random.default_rng(seed)
        labels, scores = random.normal(size=60) + random.normal(0, 0.4, (2, 10, 60))
        labels[random.permuted(np.tile(np.arange(60), (10, 1)), axis=1) >= 30] = np.nan
        tables.append(by_rows(labels, scores, paired=True).differences)
    assert 0.87 <= covered(pd.concat(tables)) <= 0.93


def test_equal_systems_are_rarely_called_different():
    results = [by_rows(*judged((10, 60), 15, seed=seed)) for seed in range(60)]
    assert np.mean([covered(result.differences) < 1 for result in results]) > 0.5
    assert np.mean([len(result.clear) > 0 for result in results]) < 0.2


def test_the_overall_mean_weights_groups_by_their_rows():
    labels, scores = judged(1000, 1000, r=0.99)
    labels[900:] += 10
    labels[20:980] = np.nan
    (overall,) = estimate(labels, scores, np.arange(1000) >= 900).overall.itertuples()
    assert overall.lower < 1 < overall.upper < overall.lower + 0.3 and overall.labelled == 40


def test_a_share_is_strictly_below_and_stays_within_0_and_1():
    labels = np.full((3, 100), np.nan)
    labels[:, :10] = [[3] * 10, [2] * 10, [2] + [3] * 9]
    result = by_rows(labels, judged((3, 100), 0)[1], paired=True, threshold=3)
    assert result.groups.estimate[:2].tolist() == [0, 1] and (widths(result.groups) > 0.2).all()
    assert result.groups[BOUNDS].stack().between(0, 1).all() and (widths(result.differences) > 0.2).all()
    assert result.differences[BOUNDS].stack().between(-1, 1).all()


def test_a_judge_of_passes_that_seldom_errs_does_not_make_a_share_too_sure():
    random = np.random.default_rng(0)
    truth = random.random((500, 400)) < 0.5
    judge = truth ^ (random.random(truth.shape) < 0.05)
    result = by_rows(np.where(np.arange(400) < 20, truth, np.nan), judge)
    assert covered(result.groups, 0.5) >= 0.88 and result.groups.effective_labels.median() > 50


def test_equal_labels_do_not_give_a_width_of_zero():
    labels, scores = judged((3, 100), 10)
    labels[:2, :10] = [[0.1 + 0.2] + [0.3] * 9, [5] * 10]
    assert "groups '0', '1' are all equal" in said(by_rows, labels, scores)
    result = by_rows(labels, scores, paired=True)
    assert (widths(result.groups) > 0.1).all() and (widths(result.differences) > 0.1).all()
    assert "no bounds" in said(estimate, labels[1], scores[1])
    assert np.isinf(widths(estimate(labels[1], scores[1]).groups)).all()


@pytest.mark.parametrize("threshold", [None, 0])
def test_groups_with_no_label_or_one_say_so(threshold):
    labels, scores = judged((3, 50), 20)
    labels[0], labels[1, 1:] = np.nan, np.nan
    messages = said(by_rows, labels, scores, threshold=threshold)
    assert "no label in group '0'" in messages and "too few labels in group '1'" in messages
    result = by_rows(labels, scores, paired=True, threshold=threshold)
    assert (
        result.groups.estimate.isna().tolist() == [True, False, False]
        and result.overall.estimate.isna().all()
    )
    assert (widths(result.groups)[:2] > 0.7).all() and result.clear.empty
    assert result.more_labels(0.1).isna().tolist() == [True, True, False]


@pytest.mark.parametrize("kind", ["missing", "constant", "only labelled rows", "only other rows"])
def test_scores_that_say_nothing_leave_the_labels_alone(kind):
    labels, scores = judged(200, 20)
    scores = {
        "missing": np.full(200, np.nan),
        "constant": np.full(200, 0.1),
        "only labelled rows": scores + 0 * labels,
        "only other rows": np.where(np.isnan(labels), scores, np.nan),
    }[kind]
    assert "the labels alone are used" in said(estimate, labels, scores)
    assert np.allclose(estimate(labels, scores).groups[BOUNDS], estimate(labels, None).groups[BOUNDS])


def test_gaps_and_failure_codes_in_the_scores_keep_the_level():
    labels, scores = judged((500, 400), 20)
    gaps = np.where(scores > 0.5, np.nan, scores)
    codes = np.where(np.random.default_rng(1).random(scores.shape) < 0.01, -99, scores)
    assert "missing in" in said(estimate, labels[0], gaps[0]) and "as -99 does" in said(
        by_rows, labels, codes
    )
    assert all(0.87 <= covered(by_rows(labels, each).groups) <= 0.94 for each in (gaps, codes))


def test_units_order_and_copies_of_a_score_do_not_matter():
    labels, scores = judged(300, 30)
    plain, order = estimate(labels, scores).groups[BOUNDS], np.random.default_rng(0).permutation(300)
    moved = estimate(
        pd.Series(1e6 + labels[order], index=order), pd.Series(7 - 1e-6 * scores[order], dtype="Float64")
    )
    assert np.allclose(moved.groups[BOUNDS] - 1e6, plain, atol=1e-6)
    assert np.allclose(estimate(1e-6 * labels, np.c_[scores, scores]).groups[BOUNDS] * 1e6, plain)


def test_two_judges_together_beat_either():
    first, second = np.random.default_rng(0).normal(size=(2, 2000))
    labels = np.where(np.arange(2000) < 50, first - second, np.nan)
    both = estimate(labels, pd.DataFrame({"first": first, "second": second})).groups
    assert widths(both) < 0.4 * min(widths(estimate(labels, each).groups) for each in (first, second))


def test_repeated_ratings_of_an_item_count_once():
    labels, scores = judged(100, 20)
    thrice = np.tile(labels, 3), np.tile(scores, 3), None, np.tile(np.arange(100), 3)
    assert "300 rows count as 100" in said(estimate, *thrice)
    pd.testing.assert_frame_equal(estimate(*thrice).groups, estimate(labels, scores).groups)


@pytest.mark.parametrize("threshold", [None, 0])
def test_the_forecast_of_more_labels_reaches_the_width(threshold):
    labels, scores = judged((30, 3000), 3000)
    wanted, rows = 0.15 if threshold is None else 0.1, np.arange(3000)
    more = by_rows(np.where(rows < 50, labels, np.nan), scores, threshold=threshold).more_labels(wanted)
    after = by_rows(np.where(rows < 50 + more.median(), labels, np.nan), scores, threshold=threshold)
    assert widths(after.groups).mean() == pytest.approx(wanted, rel=0.12)
    assert (after.more_labels(2 * wanted) == 0).all()


def test_a_biased_draw_is_refused_or_warned_of_and_so_are_copied_labels():
    labels, scores = judged(500, 500)
    assert said(estimate, *judged(500, 30)) == ""
    for chosen in scores < -1.8, abs(scores) > 2:
        with pytest.raises(UncregError, match="not a random draw.*--drawn-by"):
            estimate(np.where(chosen, labels, np.nan), scores)
    assert "do not look like a random draw" in said(estimate, np.where(scores < -2.4, labels, np.nan), scores)
    few = np.where(np.arange(500) < 30, labels, np.nan)
    assert "equals the label" in said(estimate, few, np.where(np.isnan(few), scores, few))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([np.nan, None], [1, 2]), "No row has a label"),
        (([], []), "No row has a label"),
        (([1, "good"], [1, 2]), "label 'good' in row 1"),
        (([1, 2], [1, np.inf]), "score 'inf' in row 1"),
        (([1, 2], [1, 2, 3]), "2 labels but 3 rows of scores"),
        (([1, 2], 3), "must be a list of numbers"),
        (([1, 2], [1, 2], ["a", "a"]), "only one group, 'a'"),
        (([1, 2], [1, 2], ["a", None]), "`by` is missing at row 1"),
        (([1, 2], [1, 2], "system"), "one value for each"),
        ((np.ones(1001), None, np.arange(1001)), "limit is 1,000"),
        (([1, 2], [1, 2], None, None, 90), "between 0 and 1"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(UncregError, match=message):
        estimate(*arguments)
