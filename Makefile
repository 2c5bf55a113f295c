# Every target sets up .venv by itself. It needs Python 3.11 or later.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
NOTEBOOKS := $(sort $(wildcard notebooks/*.ipynb))

export PATH := $(BIN):$(PATH)
export TF_CPP_MIN_LOG_LEVEL ?= 3
export NO_GCE_CHECK := true

# Tests run in two processes of one thread each, which is faster than one process of two.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=1 \
	XLA_FLAGS=--xla_cpu_multi_thread_eigen=false

UNIT := pytest -q -n 2 --dist loadfile --no-loadscope-reorder
VERSIONS_oldest := "keras==3.10.0" "tensorflow==2.19.0" "jax==0.5.3" "tensorflow-metadata<1.17.2"
VERSIONS_newest := keras tensorflow jax

# On some processors TensorFlow's C++ logs a notice at import. This keeps it out of the cells.
EXECUTE := --execute --ExecutePreprocessor.extra_arguments=--IPKernelApp.capture_fd_output=False

.PHONY: run test docs lint unit nbval versions store bench gpu-check

run: .venv/has-notebooks  ## Execute the notebooks in order, and leave HTML in build/html.
	TQDM_DISABLE=1 $(BIN)/jupyter nbconvert --to html $(EXECUTE) --output-dir build/html $(NOTEBOOKS)
	$(BIN)/python notebooks/link_pages.py build/html
	@echo "Open build/html/01_theory.html"

test: lint unit nbval

# A warning, such as a broken link, fails the build. The notebooks show their stored outputs.
docs: .venv/has-docs  ## Build the manual as a site, in build/site.
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/_site \
		--doctree-dir build/doctrees . build/site
	@echo "Open build/site/index.html"

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: .venv/has-test
	$(ONE_THREAD) $(BIN)/$(UNIT)

versions: unit-oldest unit-newest  ## The unit tests at both ends of what pyproject.toml allows.

unit-%:
	$(PYTHON) -m venv build/$*
	build/$*/bin/python -m pip install --quiet --upgrade --editable ".[test]" $(VERSIONS_$*)
	$(ONE_THREAD) build/$*/bin/$(UNIT)

nbval: .venv/has-test
	$(ONE_THREAD) CMIKERAS_PROFILE=quick TQDM_DISABLE=1 $(BIN)/pytest -q -n 2 --dist loadscope \
		--nbval --nbval-current-env $(NOTEBOOKS)

store: .venv/has-notebooks  ## Renew the outputs that the notebooks hold.
	CMIKERAS_PROFILE=quick TQDM_DISABLE=1 $(BIN)/jupyter nbconvert --to notebook $(EXECUTE) --inplace \
		--ExecutePreprocessor.record_timing=False $(NOTEBOOKS)

bench: .venv/has-bench  ## Run it on a quiet machine.
	$(BIN)/python tests/benchmarks/bench_training.py --store notebooks/results/benchmarks.csv
	$(BIN)/python tests/benchmarks/bench_sweep_memory.py
	$(ONE_THREAD) $(BIN)/python tests/benchmarks/bench_erasers.py
	$(BIN)/python tests/benchmarks/bench_image_folders.py
	$(BIN)/python tests/benchmarks/bench_tables.py

# It installs nothing, so that it tests the backend and the GPU libraries that you have.
gpu-check:
	$(PYTHON) tests/benchmarks/gpu_check.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# `test` leaves `pretrained` out, whose narrow range of Keras would defeat `make versions`.
.venv/has-test: ALSO := ,pretrained
.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*$(ALSO)]"
	@touch $@
