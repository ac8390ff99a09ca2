PYTHON ?= python3
BIN := .venv/bin

# Nothing that is run from here may send anything off the machine.
export WANDB_MODE := offline
export WANDB_ERROR_REPORTING := false
export MLFLOW_DISABLE_TELEMETRY := true
export DO_NOT_TRACK := true
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: demo test all-tests types test-oldest docs bench browser-test pictures

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --jobs 2 --output-sync all-tests types keras-on-jax keras-on-torch

all-tests: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile

types: .venv/installed
	$(BIN)/mypy

# Keras fixes its backend at import, so its tests run once for each.
keras-on-%: .venv/installed
	KERAS_BACKEND=$* $(BIN)/pytest tests/integrations/test_keras*.py -m keras

OLDEST_TESTS := situations_torch keras_2 keras_census torch_census torch_lars optax trackers guests \
	beside_the_loss

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -n 2 --dist loadfile tests/cli tests/readers tests/test_package.py \
		tests/integrations/to_tensorboard tests/integrations/to_mlflow tests/integrations/to_wandb \
		$(OLDEST_TESTS:%=tests/integrations/test_%.py)

docs: .venv/installed
	$(BIN)/mkdocs build

# The headline rows. docs/figures.md names the long ones.
bench: .venv/installed
	$(BIN)/python benchmarks/fits.py control torch --seconds 36
	$(BIN)/python benchmarks/one_update.py
	$(BIN)/python benchmarks/longest_delay.py
	$(BIN)/python benchmarks/start_up.py
	$(BIN)/python benchmarks/long_runs.py

# Needs Chromium on PATH, or its path in CHROMIUM.
browser-test: .venv/installed
	$(BIN)/pytest -m browser

pictures: .venv/installed
	$(BIN)/python docs/draw_pictures.py
	LRLOG_SCREENSHOTS=docs/pictures $(BIN)/pytest -m browser

# torch goes first, so that no other package picks a different build of it.
.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $$(grep '^torch==' requirements-dev.txt)
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	$(BIN)/pip install --quiet --no-deps timm==1.0.32  # as a whole it needs torchvision
	touch $@

.venv-oldest/installed: pyproject.toml requirements-oldest.txt
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet -r requirements-oldest.txt -e .
	touch $@
