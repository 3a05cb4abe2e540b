PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench models

demo: .venv/installed
	$(BIN)/sonofuse demo --out sonofuse-demo

test: .venv/installed
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ONLY)

models: .venv/installed
	$(BIN)/pip install --quiet --editable ".[models]"
	$(BIN)/python scripts/build_models.py $(ONLY)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
