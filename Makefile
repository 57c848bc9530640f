PYTHON ?= python3
DATA ?= demo
SLOW ?= slow
LINK_MOE_DATA ?= ../shared/data
BIN := .venv/bin
INSTALLED := .venv/installed

# uv chooses the build of PyTorch for an NVIDIA driver. Without one, its `auto` would take a large build for any
# Intel graphics chip. Wheels that pip has been pointed to come instead of PyTorch's own index.
TORCH_BACKEND ?= $(if $(shell command -v nvidia-smi),auto,cpu)
TORCH_SOURCE := $(or $(addprefix --find-links=,$(PIP_FIND_LINKS)),--torch-backend=$(TORCH_BACKEND))
INSTALLER ?= $(BIN)/uv pip install --python $(BIN)/python $(TORCH_SOURCE)
PYTEST := CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
export UV_COMPILE_BYTECODE ?= 1

.PHONY: demo test test-slow test-all test-gpu bench-gpu bench pretrain lint docs install

demo: $(INSTALLED)
	$(BIN)/link-moe run "$(DATA)"

test: $(INSTALLED)
	$(PYTEST) -m "not slow"

test-slow: $(INSTALLED)
	$(PYTEST) -m "$(SLOW)"

test-all: test test-slow

test-gpu: $(INSTALLED)
	$(BIN)/pytest -m gpu

bench-gpu: $(INSTALLED)
	$(BIN)/python benchmarks/gpu.py

bench: $(INSTALLED)-bench
	$(BIN)/python -m benchmarks.speed "$(LINK_MOE_DATA)"

pretrain: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pretraining "$(LINK_MOE_DATA)/corpus"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)-docs
	rm -rf build/pages
	mkdir -p build/pages
	tar -cf - README.md CHANGELOG.md CONTRIBUTING.md docs configs notebooks/*.ipynb experts/plugin-template/README.md | tar -xf - -C build/pages
	$(BIN)/mkdocs build

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt uv
	$(INSTALLER) --constraint constraints.txt --editable ".[dev]"
	touch $@

$(INSTALLED)-bench: $(INSTALLED)
	$(INSTALLER) --constraint constraints.txt --editable ".[bench]"
	touch $@

$(INSTALLED)-docs: $(INSTALLED)
	$(INSTALLER) --constraint constraints.txt --editable ".[docs]"
	touch $@
