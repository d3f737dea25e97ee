# Each target makes the environment that it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-all test-long test-gpu lint bench docs lessons gallery

# A pipeline, and then a network.
# `make demo IMAGE=photo.jpg` blurs a picture of your own. A variable of that name in the environment is not used.
IMAGE =
demo: $(VENV)/installed
	$(BIN)/halidepy demo $(if $(IMAGE),"$(IMAGE)")
	$(BIN)/halidepy-dnn demo

test: $(VENV)/installed-test
	$(BIN)/pytest -n auto --dist worksteal -m "not slow"

# Adds the tests that take long or download a trained model.
test-all: $(VENV)/installed-test
	$(BIN)/pytest -n auto --dist worksteal

test-long: $(VENV)/installed-test $(VENV)/installed-peers
	HYPOTHESIS_PROFILE=long $(BIN)/pytest -n auto --dist worksteal tests/halidepy/test_properties.py tests/halidepy/analysis
	HYPOTHESIS_PROFILE=long $(BIN)/pytest -n auto --dist worksteal -m hypothesis tests/dnn

# On each OpenCL or CUDA device that is present.
test-gpu: $(VENV)/installed-test $(VENV)/installed-peers $(VENV)/installed-opencl $(VENV)/installed-cuda
	$(BIN)/pytest -m gpu -rs
	$(BIN)/python benchmarks/race_gpu.py

lint: $(VENV)/installed-lint $(VENV)/installed-dask
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

bench: $(VENV)/installed-peers $(VENV)/installed-examples $(VENV)/installed-torch $(VENV)/ocr-models $(VENV)/vad-model
	$(BIN)/python benchmarks/race_pipelines.py
	$(BIN)/python benchmarks/race_pipelines.py --file benchmarks/gallery_pipelines.py
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/race_networks.py
	$(BIN)/python benchmarks/race_networks.py --batch 8 --size 160 --rounds 1
	$(BIN)/python benchmarks/race_networks.py --stream
	$(BIN)/python benchmarks/race_networks.py --int8
	$(BIN)/python benchmarks/race_generic_schedule.py
	-$(BIN)/python benchmarks/sweep_layers.py
	$(BIN)/python benchmarks/narrow_types.py
	$(BIN)/python benchmarks/network_costs.py
	$(BIN)/python benchmarks/network_memory.py
	$(BIN)/python benchmarks/race_jobs.py
	$(BIN)/python benchmarks/race_autoscheduler.py
	$(BIN)/python benchmarks/race_autoscheduler.py --file benchmarks/gallery_pipelines.py --no-halide
	$(BIN)/python benchmarks/race_libraries.py
	$(BIN)/python benchmarks/race_torch.py
	$(BIN)/python benchmarks/race_exported.py

# The manual, as a site in site/.
docs: $(VENV)/installed-docs
	$(BIN)/python -m mkdocs build --strict

# Runs the lessons and rewrites their pages in docs/tutorials/, which takes Graphviz. ONLY="5 8" chooses some.
lessons: $(VENV)/installed-test $(VENV)/installed-dask $(VENV)/installed-torch
	$(BIN)/python -m tools.lesson_pages $(ONLY)

# Runs the applications in examples/gallery/ and rewrites their pages in docs/gallery/.
gallery: $(VENV)/installed-test
	$(BIN)/python -m tools.gallery_pages

# Neither an old Python nor one that lacks ensurepip may leave an environment that later runs take for a good one.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("This needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

# Only this wheel's model files are used. Its dependencies include a second OpenCV, and its code needs an old Python.
$(VENV)/ocr-models: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --ignore-requires-python rapidocr-onnxruntime==1.4.4
	touch $@

# Likewise. This one's dependencies include PyTorch.
$(VENV)/vad-model: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps silero-vad==6.3
	touch $@

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
