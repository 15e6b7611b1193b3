PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FRAMEWORKS := torch==2.13.0 -e '.[jax,paddle,onnxruntime]' expecttest numba
LIBRARY_OPS := matmul,tensordot,conv2d,conv2d_transpose,attention,sort,argsort,topk,searchsorted,isin
LIBRARY_OPS := $(LIBRARY_OPS),unique_values,unique_counts,unique_inverse,unique_all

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

test-cuda: $(VENV)/.dev  ## run every CUDA kernel on the emulator, and compile each for sm_90
	$(BIN)/opconform run --place cuda-emulator:sm_90 --level quick --out build/cuda-emulator
	$(BIN)/opconform run --place tests/fake_gpu.py --level quick --out build/fake-gpu --op $(LIBRARY_OPS)

gpu:  ## the suite and the benchmark on a GPU, with the Python at hand: such a machine may have no network
	PYTHONPATH=src $(PYTHON) -m opconform run --place cuda:0 --out build/gpu $(ARGS); status=$$?; \
	PYTHONPATH=src $(PYTHON) -m opconform bench --place cuda:0 --place cupy:0 --place torch:cuda --out build/gpu && exit $$status

bench: $(VENV)/.frameworks  ## every figure in docs/performance.md
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/kernels.py $(ARGS)
	$(BIN)/python benchmarks/comparison_step.py
	$(BIN)/python benchmarks/verdict.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.test $(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$(subst .,,$(@F))]'
	touch $@

$(VENV)/.frameworks: $(VENV)/.test
	$(BIN)/python -m pip install -q $(FRAMEWORKS)
	touch $@
