PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Tests and benchmarks on real data read it from here, if the folder exists.
TFREC_DATA ?= $(abspath $(wildcard ../shared/data))
export TFREC_DATA

.PHONY: demo test lint site notebooks peers packaging

demo: $(VENV)/installed
	$(BIN)/tfrec demo

test: $(VENV)/installed
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=2 \
		$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Writes the manual to build/site. Its pages are gathered in the checkout's layout, so that their
# links work in both places.
site: $(VENV)/installed
	rm -rf build/pages
	mkdir -p build/pages/export
	cp -R README.md CHANGELOG.md docs notebooks build/pages
	cp export/compose.yaml build/pages/export
	$(BIN)/mkdocs build --strict

# Runs the notebooks, or those that ONLY names, and stores their results in them.
notebooks: $(VENV)/installed
	$(BIN)/python .ci/store_notebooks.py $(or $(ONLY),notebooks/*.ipynb)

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
