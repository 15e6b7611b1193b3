PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FRAMEWORKS := torch==2.13.0 -e '.[jax,paddle,onnxruntime]' expecttest numba

.PHONY: run test lint wheel test-frameworks test-cuda gpu bench

run: $(VENV)/.test  ## check every op on the CPU, and on a GPU if there is one
	$(BIN)/opconform run $(ARGS)

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --dist worksteal -q $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(VENV)/.dev  ## install from a wheel and from git, and run outside the checkout
	PYTHON=$(abspath $(BIN)/python) .ci/wheel

test-frameworks: $(VENV)/.frameworks
	$(BIN)/python -m pytest -n auto -q tests/frameworks $(ARGS)

bench: $(VENV)/.frameworks
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/kernels.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.test $(VENV)/.dev $(VENV)/.cuda: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$(subst .,,$(@F))]'
	touch $@

$(VENV)/.frameworks: $(VENV)/.test
	$(BIN)/python -m pip install -q $(FRAMEWORKS)
	touch $@
