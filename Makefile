PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Tests and benchmarks on real data read it from here, if the folder exists.
TFREC_DATA ?= $(abspath $(wildcard ../shared/data))
export TFREC_DATA

.PHONY: demo test lint reference peers packaging

demo: $(VENV)/installed
	$(BIN)/tfrec demo

test: $(VENV)/installed
	TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=2 $(BIN)/pytest -q -n 2 --dist loadfile

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reference: $(VENV)/installed
	$(BIN)/python docs/make_reference.py

# Installs from a wheel, or with FROM=git from the last commit, and runs the demo outside the checkout.
packaging:
	PYTHON=$(PYTHON) bash .ci/packaging $(FROM)

peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r benchmarks/peers/requirements.txt
	.venv-peers/bin/pip install -q --no-deps deepctr

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
