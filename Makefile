# Every target sets up .venv by itself. For a GPU: make test EXTRAS=test,cuda13
PYTHON ?= python3
EXTRAS ?= test
CUDA ?= cuda13
BIN := .venv/bin
comma := ,
READY := .venv/.installed-$(subst $(comma),-,$(EXTRAS))
# The S3 server of the slow tests. If it is not on the path, micromamba installs it.
WEED ?= $(or $(shell command -v weed),.venv/seaweedfs/bin/weed)
# CuPy for the pretend devices. It lies apart, so that the other tests run without it.
CUPY := .venv/cupy/.installed
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal
PRETEND := PYTHONPATH="$(CURDIR)/tests/pretend/on"

.PHONY: demo test test-wide test-cupy test-faults test-slow gpu-check budgets lint docs bench

demo: .venv/.installed-base
	$(BIN)/volmorph demo --overwrite

test: $(READY)
	$(BIN)/python -m compileall -q volmorph
	$(PYTEST) -m "not wide and not slow and not faults"

test-wide: $(READY)
	$(PYTEST) -m "wide and not slow and not faults"

test-cupy: $(READY) $(CUPY)
	$(PRETEND) $(PYTEST) -m "gpu and not slow and not faults"
	$(PYTEST) -m slow -k registers tests/kernels/core/test_nvrtc.py

test-faults: $(READY)
	$(PYTEST) -m "faults and not slow" tests/faults

test-slow: $(READY) $(WEED) $(CUPY)
	VOLMORPH_WEED=$(abspath $(WEED)) $(PYTEST) --maxprocesses 2 -m slow
	VOLMORPH_EXAMPLES=300 $(PYTEST) -m "hypothesis and not slow"

# For CUDA 12: make gpu-check CUDA=cuda12. ARGS go to the command, as in ARGS="tests --minutes 9".
gpu-check: .venv/.installed-test-bench-$(CUDA)
	$(BIN)/python -m gpu_check $(ARGS)

budgets: $(READY) $(CUPY)
	$(PRETEND) $(BIN)/python -m tests.pretend.budgets $(ROWS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, in site/. Any warning, such as a broken link, fails the build.
docs: .venv/.installed-docs
	$(BIN)/mkdocs build --strict

bench: .venv/.installed-bench
	$(BIN)/python -m compileall -q volmorph
	$(BIN)/python -m benchmarks $(ROWS)

.venv/seaweedfs/bin/weed: | $(BIN)/python
	micromamba create -q -y -p $(abspath .venv/seaweedfs) -c conda-forge seaweedfs

$(CUPY): tests/pretend/requirements.txt | $(BIN)/python
	rm -rf $(@D)
	$(BIN)/python -m pip install -q --no-deps --target $(@D) -r $<
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$(subst -,$(comma),$*)]"
	touch $@
