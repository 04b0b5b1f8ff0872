"""Faults that the design must rule out: shared state, half-made models, and parts from elsewhere."""

import doctest
import inspect
import json
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from conftest import TINY, read, reviews, run

import uncreg
from uncreg import TextClassifier, TextRegressor, UncregError, load
from uncreg.calibration.sets import SetCalibration
from uncreg.core import storage
from uncreg.methods.registry import METHODS
from uncreg.models.saving import save_model
from uncreg.tasks.evaluation import TASKS
from uncreg.tasks.scores import ScoreTask

pytestmark = pytest.mark.filterwarnings("ignore::uncreg.UncregWarning")
ROWS = reviews(80)
X = np.linspace(0, 1, 80)[:, None]


@pytest.mark.parametrize("method", ["mlp-mc", "mlp-bbb", "quick"])
def test_threads_that_share_a_model_get_the_serial_result(method, monkeypatch):
    monkeypatch.setenv("UNCREG_CACHE_GB", "0")
    settings = None if method == "quick" else {"epochs": 1, "passes": 4}
    model = TextRegressor(method, TINY, settings=settings).fit(ROWS.review, ROWS.stars)
    batches = [ROWS.review[start : start + 8] for start in range(40)]
    serial = [model.predict_dist(batch).to_frame() for batch in batches]
    with ThreadPoolExecutor(8) as pool:
        shared = list(pool.map(lambda batch: model.predict_dist(batch).to_frame(), batches))
    assert all(one.equals(other) for one, other in zip(serial, shared, strict=True))


def test_a_fit_or_recalibration_that_fails_leaves_the_old_model(monkeypatch):
    kinds = np.where(X[:, 0] > 0.5, "high", "low")
    model = TextClassifier(per_class=True).fit(X, kinds)
    before = model.predict_dist(X).to_frame()

    def last_step(*arguments):
        raise MemoryError

    monkeypatch.setattr(SetCalibration, "scored", last_step)
    for change in model.fit, model.recalibrate:
        with pytest.raises(MemoryError):
            change(X + 0.005, np.where(X[:, 0] > 0.2, "up", "low"))
        assert model.predict_dist(X).to_frame().equals(before) and list(model.classes_) == ["high", "low"]


def test_a_model_with_missing_tensors_is_refused_and_they_are_named(tmp_path):
    fitted = TextRegressor("mlp", TINY, settings={"epochs": 1}).fit(ROWS.review, ROWS.stars).fitted_
    trained = fitted.system.trained
    weights = {name: weight for name, weight in trained.weights.items() if not name.startswith("head.out")}
    save_model(
        replace(fitted, system=replace(fitted.system, trained=replace(trained, weights=weights))), tmp_path
    )
    with pytest.raises(UncregError, match=r"lacks the tensors head\.out\.weight, head\.out\.bias"):
        load(tmp_path).predict(["good soup"])


def test_saves_and_loads_at_the_same_time_always_find_one_whole_model(tmp_path):
    models = [TextRegressor().fit(X, slope * X) for slope in (1, 2, 3)]
    models[0].save(tmp_path)

    def work(turn):
        models[turn % 3].save(tmp_path)
        return round(load(tmp_path).predict(X[-1:])[0], 1)

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(work, range(60))) <= {1, 2, 3}
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors"]


PLUGIN = """
    from dataclasses import dataclass
    import numpy as np
    from uncreg.core.storage import stored
    from uncreg.methods.contract import Fitted
    from uncreg.methods.registry import Method
    from uncreg.methods.settings import MethodSettings, setting
    from uncreg.predictions.outputs import Outputs

    @dataclass(frozen=True)
    class Degree(MethodSettings):
        degree: int = setting(1, "powers", "Of the polynomial.")

    @stored("curves.polynomial")
    @dataclass(frozen=True)
    class Polynomial:
        weights: np.ndarray

        def outputs(self, rows, device):
            return Outputs(np.polyval(self.weights, rows.numbers))

    def fit(job):
        job, dev = job.with_dev()
        system = Polynomial(np.polyfit(job.train.rows.numbers[:, 0], job.train.scores, job.settings.degree))
        return Fitted(system, dev, system.outputs(dev.rows, None))

    METHOD = Method(fit, "a polynomial", settings=Degree, reads_features=True)
"""


def test_another_packages_method_is_found_saved_and_loaded(folder, monkeypatch):
    (folder / "curves.py").write_text(textwrap.dedent(PLUGIN))
    (info := folder / "curves-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: curves\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[uncreg.methods]\npolynomial = curves:METHOD\n")
    with monkeypatch.context() as installed:
        installed.syspath_prepend(folder)
        assert "a polynomial" in run("list").stdout
        TextRegressor("polynomial", settings={"degree": "2"}).fit(X, X**2).save("model")
        del sys.modules["curves"], storage._classes["curves.polynomial"]  # as in a new process
        assert np.allclose(load("model").predict(X), X[:, 0] ** 2, atol=1e-3)
    with pytest.raises(UncregError, match=r"no method 'polynomial'.*install"):
        load("model")


def test_a_new_task_works_in_the_commands_once_it_is_registered(folder, monkeypatch):
    @storage.stored("test-hundredths")
    class Hundredths(ScoreTask):
        name = "hundredths"

        def columns(self, prediction, request):
            return super().columns(prediction, request).assign(pred_percent=100 * prediction.mean)

    monkeypatch.setitem(TASKS, "hundredths", Hundredths)
    monkeypatch.setitem(METHODS, "quick", replace(METHODS["quick"], tasks=("hundredths",)))
    for name, rows in ("rated.csv", ROWS), ("new.csv", reviews(40, seed=1)):
        rows.assign(x=rows.stars + np.sin(rows.index)).to_csv(name, index=False)
    run("fit", "rated.csv", "--feature", "x", "--label", "stars", "--task", "hundredths", "--out", "model")
    run("predict", "model", "new.csv", "--out", "out.csv")
    assert np.allclose(read("out.csv").pred_percent, 100 * read("out.csv").pred_mean, rtol=1e-4)
    assert json.loads(run("evaluate", "model", "new.csv", "--json").stdout)["r"] > 0.5


def test_the_help_lists_every_setting_with_its_unit():
    shown = " ".join(run("fit", "--help").stdout.split())
    assert all(f"{name}:" in shown for method in METHODS.values() for name in method.settings.described())
    assert "(samples; default: 30)" in shown


@pytest.mark.parametrize("name", [name for name in dir(uncreg) if not name.startswith("Uncreg")])
def test_a_public_name_documents_its_arguments_and_its_example_runs(name):
    item = getattr(uncreg, name)
    parameters = item.__doc__.partition("Parameters")[2]
    assert not [argument for argument in inspect.signature(item).parameters if argument not in parameters]
    [example] = [test for test in doctest.DocTestFinder(recurse=False).find(item) if test.examples]
    assert not doctest.DocTestRunner().run(example).failed
