# Every target sets up .venv by itself. For a GPU: make test EXTRAS=test,cuda13
PYTHON ?= python3
EXTRAS ?= test
BIN := .venv/bin
comma := ,
READY := .venv/.installed-$(subst $(comma),-,$(EXTRAS))
# The S3 server of the slow tests. If it is not on the path, micromamba installs it.
WEED ?= $(or $(shell command -v weed),.venv/seaweedfs/bin/weed)

.PHONY: demo test test-faults test-slow lint bench

demo: .venv/.installed-base
	$(BIN)/volmorph demo --overwrite

test: $(READY)
	$(BIN)/python -m compileall -q volmorph
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

test-faults: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m "faults and not slow" tests/faults

test-slow: $(READY) $(WEED)
	VOLMORPH_WEED=$(abspath $(WEED)) $(BIN)/pytest -q -m slow
	VOLMORPH_EXAMPLES=300 $(BIN)/pytest -q -n auto --maxprocesses 8 -m "hypothesis and not slow"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
	$(BIN)/python -m compileall -q volmorph
	$(BIN)/python -m benchmarks $(ROWS)

.venv/seaweedfs/bin/weed: | $(BIN)/python
	micromamba create -q -y -p $(abspath .venv/seaweedfs) -c conda-forge seaweedfs

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$(subst -,$(comma),$*)]"
	touch $@
