# Every target installs what it needs: into .venv, or under .envs/ for what must stay out of it.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: test quick lint demo

test: .venv/dev.stamp .envs/sagemaker-inference.stamp
	$(BIN)/pytest $(ARGS)

quick: .venv/dev.stamp
	$(BIN)/pytest -m "not server" $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: .venv/demo.stamp
	$(BIN)/python model-archive/examples/demo.py

# torch goes in first, so that no other package picks its version.
.venv/package.stamp: setup.cfg pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) "$(TORCH)"
	$(PIP) --editable .
	touch $@

.venv/demo.stamp: .venv/package.stamp
	$(PIP) scikit-learn
	touch $@

.venv/dev.stamp: .venv/package.stamp requirements-dev.txt
	$(PIP) --requirement requirements-dev.txt
	touch $@

# This toolkit would overwrite the files of sagemaker-pytorch-inference, which is in .venv.
.envs/sagemaker-inference.stamp: | .venv/package.stamp
	$(PIP) --no-deps --upgrade --target .envs/sagemaker-inference sagemaker-inference==1.10.1
	touch $@
