PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench models calibration

demo: .venv/installed
	$(BIN)/sonofuse demo --out sonofuse-demo

test: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ONLY)

# Training is faster if the allocators keep the memory that each step frees.
models: .venv/installed
	$(BIN)/pip install --quiet --editable ".[models]"
	MIMALLOC_PURGE_DELAY=-1 MALLOC_MMAP_THRESHOLD_=1000000000 MALLOC_TRIM_THRESHOLD_=4000000000 \
		$(BIN)/python scripts/build_models.py $(ONLY)

# Run it after any change to the models or to a registration method.
calibration: .venv/installed
	$(BIN)/python scripts/calibrate.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
