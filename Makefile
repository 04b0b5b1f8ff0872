PYTHON ?= python3
DEVICE ?= $(if $(filter Darwin,$(shell uname)),mps,cuda)
ENCODER ?= tests/fixtures/encoder
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: setup demo test test-device check export guide docs study

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

demo: setup
	$(BIN)/uncreg demo

# The examples in the notebooks are the unit tests; tests/ has the end-to-end ones.
test: setup
	OMP_NUM_THREADS=1 UNCREG_PRECISION=fp32 $(BIN)/nbdev-test nbs/api --n-workers 2
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

# Needs a GPU, and no network. ENCODER is the one that is timed: a folder, or a name that has been used before.
test-device: setup
	HF_HUB_OFFLINE=1 UNCREG_TEST_DEVICE=$(DEVICE) $(BIN)/pytest tests/test_gpu.py --maxfail 5
	HF_HUB_OFFLINE=1 $(BIN)/uncreg benchmark device --encoder $(ENCODER)

check: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/exports.py

export: setup
	$(BIN)/nbdev-export
	$(BIN)/python tools/exports.py --readme

guide: setup
	$(BIN)/python tools/run_guide.py

# Needs Quarto, which environment.yml has.
docs: setup
	$(BIN)/python tools/build_site.py

study: setup
	$(BIN)/uncreg study
