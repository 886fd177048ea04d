PYTHON ?= python3
VENV ?= .venv
# Most tests of real servers wait, so more workers than cores pay off. 0 runs the tests in one process.
WORKERS ?= 4
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
GET_PYTHON := gpustall needs Python 3.15. Get it with `uv python install 3.15` or from python.org, then run: make $(MAKECMDGOALS) PYTHON=python3.15

.PHONY: help demo test unit golden lint format programs generate bench image

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: $(VENV)/runtime-installed ## Serve a simulated cluster; ARGS go to gpustall demo
	$(BIN)/gpustall demo $(ARGS)

test: programs ## Run every test on WORKERS processes; ARGS go to pytest
	$(BIN)/pytest --numprocesses=$(WORKERS) $(ARGS)

unit: $(VENV)/dev-installed ## Run the tests that need no real server
	$(BIN)/pytest tests/unit --numprocesses=auto $(ARGS)

golden: $(VENV)/dev-installed ## Rewrite the expected findings and metrics in tests/golden
	$(BIN)/pytest tests/unit/golden --quiet --update-golden $(ARGS)

lint: $(VENV)/dev-installed ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/dev-installed ## Format the code and sort its imports
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

programs: $(VENV)/dev-installed ## Fetch the real programs that the tests run
	$(BIN)/python -m tests.programs

generate: programs ## Rewrite the generated rules, dashboards, chart values, manifests and reference pages
	$(BIN)/python -m tools.rules
	$(BIN)/python -m tools.dashboards
	$(BIN)/python -m tools.chart
	$(BIN)/python -m tools.manifests
	$(BIN)/python -m tools.reference
	$(BIN)/python -m tools.slurm_docs

bench: programs ## Run the benchmarks; ARGS go to them
	$(BIN)/python -m benchmarks $(ARGS)

image: ## Build the image without a registry and run the demo in it; needs root, buildah, debootstrap and micromamba
	tools/image.sh

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "$(GET_PYTHON)")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/runtime-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

$(VENV)/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/runtime-installed
