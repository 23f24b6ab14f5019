PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmarks

demo: .venv/with-core
	$(BIN)/mtgraph demo

test: .venv/with-test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmarks: .venv/with-test .venv/with-bench
	$(BIN)/python -m benchmarks --write

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(filter-out [core],[$*])"
	touch $@
