"""Every method's contract on a real GPU, and its agreement with the processor. `make test-device` runs these."""

import os

import numpy as np
import pytest
import torch
from conftest import reviews
from test_devices import PAIR, fitted

from uncreg import evaluate, load
from uncreg.encoders.pytorch import pick_device
from uncreg.methods.network import seeded
from uncreg.methods.registry import METHODS

DEVICE = os.environ.get("UNCREG_TEST_DEVICE")
pytestmark = [
    pytest.mark.skipif(not DEVICE, reason="run `make test-device` on a machine with a GPU"),
    pytest.mark.filterwarnings("ignore::uncreg.UncregWarning"),
]
TRAIN, TEST = reviews(240), reviews(300, seed=1)


def values(model, rows):
    """A regressor's means in units of the labels' spread, or a classifier's probabilities."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(rows[PAIR])[:, 1]
    return model.predict(rows[PAIR]) / TRAIN.stars.std()


@pytest.mark.parametrize(
    ("method", "task"), [(name, task) for name in METHODS for task in METHODS[name].tasks]
)
def test_a_method_learns_on_the_device_and_predicts_as_on_the_processor(method, task, tmp_path, monkeypatch):
    monkeypatch.delenv("UNCREG_PRECISION")  # the device's own
    monkeypatch.setenv("UNCREG_CACHE_GB", "0")
    model = fitted(method, task, TRAIN, DEVICE, epochs=6, learning_rate=5e-3, steps=600)
    model.save(tmp_path)
    there, here = (load(tmp_path).set_params(device=device) for device in (DEVICE, "cpu"))
    own, labels = values(model, TEST), TEST.stars if task == "regression" else TEST.stars > 3.5
    assert method == "cosine" or np.corrcoef(own, labels)[0, 1] > 0.4
    assert np.allclose(values(there, TEST), own, atol=1e-4)
    if METHODS[method].samples:  # each device draws its own random numbers
        assert np.abs(values(here, TEST) - own).mean() < 0.05
    else:
        assert np.allclose(values(here, TEST), own, atol=0.01)
        assert np.allclose(values(there, TEST[:1]), own[:1], atol=0.01)
    if task == "regression" and (std := there.predict_dist(TEST[PAIR]).std) is not None:
        assert np.isclose(std.mean(), here.predict_dist(TEST[PAIR]).std.mean(), rtol=0.15)
    repaired = there.recalibrate(TEST[PAIR][:150], labels[:150]).predict_dist(TEST[PAIR][150:])
    assert evaluate(repaired, labels[150:], intervals=False)["coverage"] > 0.8


def test_a_seeded_block_repeats_and_leaves_the_devices_generator_alone():
    device, draws = pick_device(DEVICE), []
    torch.manual_seed(1)
    expected = torch.rand(9, device=device)
    torch.manual_seed(1)
    for place in device, device, torch.device("cpu"):
        with seeded(0, place):
            draws.append(torch.rand(9, device=place))
    assert torch.equal(draws[0], draws[1]) and torch.equal(torch.rand(9, device=device), expected)
