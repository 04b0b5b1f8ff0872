"""Checks of the chapters that are too long to show in them: short cuts against the long way, and promises over many draws."""

import secrets

import numpy as np
import pytest
import torch
from conftest import TINY, reviews
from scipy.optimize import check_grad
from torch import nn

from uncreg import ClassPrediction, Prediction, TextRegressor
from uncreg.calibration import shape
from uncreg.calibration.conformal import conformalized, fit_calibration
from uncreg.calibration.probabilities import CALIBRATORS, ProbabilityMap
from uncreg.calibration.spread import needs_line
from uncreg.data.rows import Rows
from uncreg.data.scales import LabelScale
from uncreg.data.splits import folds, split
from uncreg.encoders.hub import find_encoder
from uncreg.heads import posterior
from uncreg.heads.bases import candidate_bases
from uncreg.heads.closed_form import fit_head
from uncreg.heads.posterior import Posterior, Spectrum, out_of_fold
from uncreg.heads.variational import bayesian_steps, best_step, validation_loss
from uncreg.methods.end_to_end import EndToEnd
from uncreg.methods.network import Architecture, Network, Trained, seeded
from uncreg.methods.training import Plan, train, trainable
from uncreg.metrics import regression
from uncreg.metrics.classification import ece
from uncreg.predictions.classes import SET_KINDS, nonconformity_scores
from uncreg.predictions.distributions import (
    Categorical,
    Censored,
    Conformal,
    Gaussian,
    Logistic,
    Warp,
    Warped,
)
from uncreg.predictions.outputs import Outputs
from uncreg.selection.batch import choose_batch, tau_from_extremes, tau_from_peak

CPU = torch.device("cpu")


@pytest.fixture
def random():
    return np.random.default_rng(0)


# Distributions


@pytest.mark.parametrize("kind", ["Gaussian", "conformal"])
def test_a_density_integrates_to_the_cdf_and_draws_follow_the_quantiles(kind, random):
    errors, grid = random.standard_t(3, size=2000), np.linspace(-40, 40, 8001)
    mean, std = np.zeros(len(grid)), np.full(len(grid), errors.std())
    scores = np.sort(abs(errors)) / errors.std()
    distribution = Gaussian(mean, std) if kind == "Gaussian" else Conformal(mean, std, scores)
    assert np.allclose(
        np.cumsum(np.exp(distribution.log_prob(grid))) * 0.01, distribution.cdf(grid), atol=0.01
    )
    assert abs(np.mean(distribution.sample(5, random) <= distribution.quantile(0.2)[:, None]) - 0.2) < 0.01


def test_draws_stay_on_the_scale_and_follow_the_classes(random):
    assert Censored(Gaussian(np.array([5.0]), np.array([1.0])), 1, 5).sample(100, random).max() == 5
    assert abs(np.mean(Categorical(np.array([[0.2, 0.5, 0.3]])).sample(5000, random) == 2) - 0.3) < 0.03


def test_a_warped_distribution_agrees_with_itself(random):
    opinion = Logistic(np.array([0.3]), np.array([1.0]))
    steps = Warped(
        Warp(np.array([-50.0, -1, -1, 1, 1, 50]), np.array([1.0, 1, 2, 2, 3, 3])), opinion, opinion
    )
    assert steps.cdf(2.5) == steps.cdf(2) and steps.cdf(0.9) == 0 and steps.cdf(3) == 1
    zeros = Warped(Warp(np.array([-50.0, 0, 2, 50]), np.array([0.0, 0, 1, 73])), opinion, opinion)
    assert np.isclose(np.exp(zeros.log_prob(0)), np.mean(zeros.sample(20_000, random) == 0), atol=0.01)
    assert np.isclose(zeros.cdf(zeros.quantile(0.9)), 0.9)
    assert np.isclose(np.exp(zeros.log_prob(2)), (zeros.cdf(2.001) - zeros.cdf(2)) / 0.001, rtol=0.01)


@pytest.mark.parametrize("kind", SET_KINDS)
def test_a_certain_and_right_model_gets_sets_of_one_class(kind):
    certain = np.eye(3)[np.zeros(50, int)]
    prediction = ClassPrediction(certain, "abc", scores=nonconformity_scores(certain, kind)[:, 0], kind=kind)
    assert prediction[0].sets().tolist() == [[True, False, False]]


def test_the_calibration_errors_of_cases_worked_by_hand():
    assert regression.cal(Prediction([99, 99], 1), np.zeros(2)) == pytest.approx(1.78)
    assert ece(np.array([0.65, 0.65, 0.9, 1.0]), np.array([True, False, True, True])) == pytest.approx(10)


# Calibration


def test_means_that_are_right_seldom_get_a_line(random):
    means, groups = random.uniform(0, 1, 150), np.arange(150)
    assert np.mean([needs_line(means, random.normal(means, 0.1), groups) for _ in range(300)]) < 0.03


def test_fifty_fresh_rows_restore_mean_coverage_and_the_size_of_the_std(random):
    def draw(rows, noise):
        mean = random.uniform(0, 5, rows)
        return (
            Outputs(mean[:, None], np.full(rows, 0.1)),
            random.normal(mean, noise)[:, None],
            np.arange(rows),
        )

    calibration, _ = fit_calibration(*draw(2000, 0.5))
    raw, labels, _ = draw(2000, 1.0)
    moved = [conformalized(calibration, *draw(50, 1.0))(raw) for _ in range(100)]
    assert (
        abs(np.mean([regression.coverage(*each.interval(0.9), labels[:, 0]) for each in moved]) - 0.9) < 0.015
    )
    assert abs(np.mean([each.std.mean() for each in moved]) - 1) < 0.05


@pytest.mark.parametrize("steps", [False, True])
def test_rows_whose_errors_span_the_scale_keep_their_coverage(steps, random):
    def draw(rows, noise):
        mean, std = random.uniform(1, 5, rows), random.choice([0.2, 1.0], rows)
        labels = random.normal(mean, std + noise).clip(1, 5)
        return Outputs(mean[:, None], std), (labels.round() if steps else labels)[:, None], np.arange(rows)

    calibration, _ = fit_calibration(*draw(1000, 0), scale=LabelScale((1, 5)), symmetric=not steps)
    raw, labels, _ = draw(10_000, 3)
    prediction = conformalized(calibration, *draw(10_000, 3))(raw)
    assert prediction.std.max() <= 2
    for level in 0.6, 0.8:
        assert regression.coverage(*prediction.interval(level), labels[:, 0]) > level - 0.02


@pytest.mark.parametrize("symmetric", [False, True])
def test_rows_whose_scores_tie_with_the_conformal_quantile_are_covered(symmetric, random):
    for mean in random.uniform(1.5, 4.5, 12):
        labels = random.normal(mean, 0.9, 200).round().clip(1, 5)
        rows = Outputs(np.full((200, 1), mean), np.full(200, 0.8)), labels[:, None], np.arange(200)
        calibration, _ = fit_calibration(*rows, symmetric=symmetric)
        prediction = conformalized(calibration, *rows)(rows[0])
        for level in 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99:
            assert regression.coverage(*prediction.interval(level), labels) >= level


def test_easy_rows_do_not_pay_for_accepting_a_few_that_nearly_always_miss(random):
    stds = np.where(random.random(3000) < 0.03, 2, random.uniform(0.1, 0.2, 3000))
    calibration, _ = fit_calibration(
        Outputs(np.zeros((3000, 1)), stds), random.normal(0, stds)[:, None], np.arange(3000)
    )
    assert 0.18 < calibration.largest_safe_std(0.5, 0.1, 0.95)(None) < 0.31


@pytest.mark.parametrize("method", CALIBRATORS)
def test_every_probability_map_repairs_overconfidence(method, random):
    logits = random.normal(0, 1.5, (8000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    mapped = ProbabilityMap.fit(5 * logits[:4000], np.eye(3, dtype=bool)[labels[:4000]], method)(
        5 * logits[4000:]
    )
    assert ece(mapped.max(1), mapped.argmax(1) == labels[4000:]) < 3.5


def test_the_gradient_of_the_shapes_loss_agrees_with_finite_differences(random):
    means, stds, levels = random.uniform(1, 5, 50), random.uniform(0.5, 1, 50), np.arange(1.0, 6)
    labels = random.normal(means, stds).round().clip(1, 5)
    bins = shape.Bins.of(labels, levels)
    prior, inputs = shape._prior(bins), shape._inputs(means, stds, 3, 0.5, levels)
    rest = prior, (bins.start - 3) / 0.5, bins.of_labels(labels), *inputs
    loss, gradient = (lambda at, part=part: shape._loss_and_gradient(at, *rest)[part] for part in (0, 1))
    assert check_grad(loss, gradient, random.normal(0, 0.2, prior.shape[1])) < 1e-5


# Selection and splits


def test_a_batch_is_the_greedy_formula_applied_step_by_step(random):
    x = np.r_[random.normal(0, 0.2, 50), random.normal(5, 0.2, 30), random.normal(10, 0.2, 20), 30]
    covariance = 10 * np.exp(-((x[:, None] - x) ** 2) / 2) + 5 * np.diag(x == 30)
    remaining, expected = covariance.copy(), []
    for _ in range(10):
        gains = (remaining**2).sum(0) / (np.diag(remaining) + 1)
        gains[expected] = -1
        expected.append(best := gains.argmax())
        remaining -= np.outer(remaining[best], remaining[best]) / (remaining[best, best] + 1)
    assert choose_batch(covariance, 10).tolist() == expected
    assert len(choose_batch(covariance, 10, twins=np.abs(x[:, None] - x) < 2)) == 4


def test_the_thresholds_for_confident_rows_on_known_distributions(random):
    means = random.uniform(0, 5, 4000)
    pool = Prediction(means, 0.2 + 0.6 * np.sin(np.pi * means / 5), score_range=(0, 5))
    assert abs(tau_from_extremes(pool) - 0.38) < 0.01
    # A Gaussian is at half of its height 1.18 standard deviations from its mean.
    assert abs(tau_from_peak(random.normal(1, 0.1, 4000)) - (1 - 0.118)) < 0.015


def test_a_feature_with_few_values_does_not_make_new_rows_novel(random):
    rows = reviews(900).drop_duplicates("review")
    rows["verified"] = random.integers(2, size=len(rows))
    train, new = rows[:400], rows[400:][["review", "verified"]]
    model = TextRegressor(encoder=str(TINY)).fit(train[["review", "verified"]], train.stars)
    novelty = model.predict_dist(new).novelty
    assert abs(novelty.mean() - 0.5) < 0.06 and np.mean(novelty > 0.95) < 0.1
    with pytest.warns(UserWarning, match="unlike the training rows"):
        assert model.predict_dist(new[:5].assign(verified=2)).novelty.min() == 1


def test_splits_and_folds_keep_groups_whole(random):
    ids = random.integers(300, size=1000)
    first, second = split(ids, [0.8])
    assert not set(ids[first]) & set(ids[second]) and abs(len(first) - 800) < 10
    assert (np.sum(folds(ids, 5), axis=0) == 1).all()
    assert not any(set(ids[fold]) & set(ids[~fold]) for fold in folds(ids, 5))


# Heads


def test_a_basis_of_wide_features_spans_the_prior_at_its_inducing_rows(random):
    points = random.normal(size=(50, 20)) * np.logspace(-3, 3, 20)
    for basis in candidate_bases(points, {"numbers": (0, 20)}, np.arange(50)).values():
        values, prior = basis(points)
        spanned = values @ np.linalg.solve(basis.precision(), values.T)
        assert np.allclose(spanned, basis.kernel(points), atol=1e-3)
        assert np.allclose(prior, np.diag(spanned), atol=1e-3)


def test_with_every_row_inducing_the_posterior_is_the_textbook_gaussian_process(random):
    x, new = random.normal(size=(40, 20)), random.normal(size=(5, 20))
    y, basis = np.sin(x[:, :1]), candidate_bases(x, {"final": (0, 20)}, np.arange(40))["rbf"]
    spectrum = Spectrum.of(basis, x, y, np.ones(40))
    parts = spectrum.mean_weights(np.array([0.5])), spectrum.projection, spectrum.eigenvalues
    posterior = Posterior(basis, *parts, 0.5, np.zeros(1), np.ones(1), 1.0)
    prior = basis.kernel(np.vstack([x, new])) / 0.5
    gain = np.linalg.solve(prior[:40, :40] + np.eye(40), prior[:40, 40:]).T
    mean, variance_ratio = posterior.predict(new)
    assert np.allclose(mean, gain @ y, atol=1e-3)
    assert np.allclose(posterior.covariance(new), prior[40:, 40:] - gain @ prior[:40, 40:], atol=1e-3)
    assert np.allclose(variance_ratio, np.diag(posterior.covariance(new)))


def test_leaving_small_and_large_groups_out_agrees_with_fitting_again(random):
    x, weights = random.normal(size=(1200, 3)), random.uniform(0.5, 2, 1200)
    y = np.sin(x[:, :1]) + random.normal(size=(1200, 1)) / 3
    groups = random.permutation(np.r_[np.zeros(1100, int), 1 + np.arange(100) // 3])
    basis, precision = candidate_bases(x, {"numbers": (0, 3)}, np.arange(1200))["rbf"], np.array([0.1])
    residuals, variance_ratios = out_of_fold(
        Spectrum.of(basis, x, y, weights), y, groups, np.arange(1200), precision
    )
    for group in 0, 5, 34:
        out = groups == group
        again = Spectrum.of(basis, x, y, weights * ~out)
        z, missed = again.coordinates(np.flatnonzero(out))
        assert np.allclose(
            residuals[0, out], y[out] - basis(x[out])[0] @ again.mean_weights(precision), atol=1e-4
        )
        assert np.allclose(
            variance_ratios[0, out], z**2 @ (1 / (again.eigenvalues + 0.1)) + missed / 0.1, atol=1e-4
        )


def test_hundreds_of_copies_of_three_rows_do_not_break_the_head(random):
    copies, labels = (
        np.repeat(random.normal(size=(3, 30)), 500, axis=0),
        np.repeat([[1.0], [2], [4]], 500, axis=0),
    )
    basis = candidate_bases(copies, {"final": (0, 30)}, np.array([0, 500, 1000]))["rbf"]
    head = fit_head({"rbf": basis}, copies, labels, np.arange(1500) // 500)
    assert np.isfinite(head.means).all() and np.isfinite(head.posterior.predict(copies[:1])[1]).all()


def test_the_gradient_of_the_evidence_agrees_with_finite_differences(random):
    sources, y = random.normal(size=(3, 30, 40)) / np.sqrt(40), random.normal(size=(30, 2))
    kernels = sources @ sources.transpose(0, 2, 1)
    loss, gradient = (
        lambda at, part=part: posterior._loss_and_gradient(at, kernels, y)[part] for part in (0, 1)
    )
    assert check_grad(loss, gradient, np.array([0.5, -1, 1])) < 1e-4


def test_the_bayesian_linear_head_finds_weights_and_noise_and_each_fit_starts_afresh(random):
    x = random.normal(size=(600, 3))
    y = x @ [0.3, -0.2, 0] + random.normal(0, 0.3, 600)
    with seeded(0, CPU):
        head = best_step(
            bayesian_steps, x[:300], y[:300], 0.02, 300, lambda head: validation_loss(head, x[300:], y[300:])
        )[2]
        after_one_step = best_step(bayesian_steps, x, y, 0.02, 1, None)[2]
    assert np.allclose(head.weights[:2], [0.3, -0.2], atol=0.07) and abs(head.noise**0.5 - 0.3) < 0.05
    assert np.allclose(after_one_step.variances**0.5, 0.01, atol=0.001) and after_one_step.noise**0.5 > 0.35


# Training


@pytest.fixture
def x():
    return torch.linspace(-1, 1, 200)[:, None]


def trained_with_dropout(x, key, interrupt_at=None):
    """Each epoch's error, and how many steps this call took. Four epochs have ten steps each."""
    with seeded(0, CPU):
        network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Dropout(0.1), nn.Linear(32, 1))
    steps = []

    def loss(rows):
        steps.append(rows)
        if len(steps) == interrupt_at:
            raise KeyboardInterrupt
        return (network(x[rows]) - 2 * x[rows]).square().mean()

    def error():
        return (network(x) - 2 * x).square().mean().item()

    return train(network, loss, np.ones(200), error, Plan(4, 0.02, 20), key), len(steps)


@pytest.mark.parametrize(
    ("seconds", "interruptions", "steps_left"),
    [(600, [25], 20), (0, [4], 37), (0, [25], 16), (0, [14, 3, 6], 20)],
    ids=["after an epoch", "in the first epoch", "in a later epoch", "three times"],
)
def test_an_interrupted_training_resumes_to_the_same_errors_and_a_finished_one_is_not_repeated(
    x, monkeypatch, seconds, interruptions, steps_left
):
    unbroken, _ = trained_with_dropout(x, secrets.token_hex())
    monkeypatch.setattr("uncreg.methods.training.CHECKPOINT_SECONDS", seconds)
    key = secrets.token_hex()
    for step in interruptions:
        with pytest.raises(KeyboardInterrupt):
            trained_with_dropout(x, key, interrupt_at=step)
    assert min(unbroken) < 0.05
    assert trained_with_dropout(x, key) == (unbroken, steps_left)
    assert trained_with_dropout(x, key) == (unbroken, 0)


def test_micro_batches_give_the_weights_of_whole_batches(x):
    sizes = set()

    def slope_after_an_epoch(length):
        nn.init.zeros_((line := nn.Linear(1, 1, bias=False)).weight)

        def loss(rows):
            sizes.add(len(rows))
            return (line(x[rows]) - x[rows] ** 3).square().mean()

        train(line, loss, np.full(200, length), None, Plan(1, 0.1, 20), secrets.token_hex())
        return line.weight.item()

    assert np.isclose(slope_after_an_epoch(500), slope_after_an_epoch(1), atol=1e-5) and sizes == {6, 7, 20}


def test_without_dropout_every_pass_gives_its_own_rows_point_prediction():
    encoder, architecture = find_encoder(str(TINY)), Architecture("mean")
    with seeded(0, CPU):
        weights = {name: weight.numpy() for name, weight in trainable(Network(encoder, architecture)).items()}
    trained = Trained(encoder, architecture, weights)
    for module in trained.network("cpu").modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    texts = [["awful"], ["superb food and a good view of the garden"], ["poor bed"]]
    rows = Rows(np.array(texts, dtype=object), np.empty((3, 0)))
    expected = EndToEnd(trained, "point", 0, 0).outputs(rows, "cpu").means[:, 0]
    passes = np.array([each.means[:, 0] for each in EndToEnd(trained, "mc", 50, 0).samples(rows, "cpu")])
    assert passes.shape == (50, 3) and np.allclose(
        passes, expected, atol=np.diff(np.sort(expected)).min() / 4
    )
