PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PROMPT ?= a red balloon over a meadow
export PROMPT

EDITOR_NPM := LATENTLOOM_PYTHON=$(abspath $(BIN))/python npm --silent --prefix web/editor
ON_A_GPU := $(BIN)/python benchmarks/txt2img.py --only latentloom latentloom-fast diffusers-float16 --repeats 5
MODULES := web/editor/node_modules/.package-lock.json

.PHONY: image serve test demo-tests cluster-tests kernel-tests lowest-tests stress fuzz growth gpu parity lint types docs
.PHONY: editor editor-checks editor-tests editor-benchmark editor-screenshot

image: $(VENV)/installed
	$(BIN)/latentloom run workflows/demo.json --set prompt="$$PROMPT" --output output

serve: $(VENV)/installed
	$(BIN)/latentloom serve

test: $(VENV)/installed
	$(BIN)/pytest

demo-tests: $(VENV)/installed
	$(BIN)/pytest -m demo

cluster-tests: $(VENV)/installed
	$(BIN)/pytest -m cluster

# Triton's interpreter runs the GPU's kernels on a CPU. It stays out of the environment, where torch would import it.
build/triton: | $(VENV)/installed
	$(BIN)/pip install --quiet --no-deps --target $@ triton==3.9.0

kernel-tests: $(VENV)/installed build/triton
	PYTHONPATH=build/triton TRITON_INTERPRET=1 $(BIN)/pytest tests/test_triton.py
	PYTHONPATH=build/triton $(BIN)/pytest tests/test_triton_compiles.py

# Each dependency at the lowest version that pyproject.toml allows.
lowest-tests:
	$(PYTHON) -m venv --clear build/lowest
	grep -oE '"[a-z_-]+>=[0-9.]+' pyproject.toml | grep -v setuptools | sed 's/"//; s/>=/==/' > build/lowest/pins.txt
	build/lowest/bin/pip install --quiet --constraint build/lowest/pins.txt --editable '.[dev,inception,ray,upscale]'
	build/lowest/bin/pytest

stress: $(VENV)/installed
	$(BIN)/python benchmarks/stress.py
	$(BIN)/python benchmarks/conformance.py

fuzz: $(VENV)/installed
	$(BIN)/pytest --hypothesis-profile long tests/test_fuzzing.py tests/test_bad_requests.py tests/test_random_edits.py

growth: $(VENV)/installed
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/server_growth.py

gpu: export LATENTLOOM_TUNED_CUDA = 1
gpu: $(VENV)/installed
	$(BIN)/python -c 'import torch; torch.cuda.init()'
	$(BIN)/pytest tests/test_gpu.py tests/test_flow_gpu.py tests/test_triton.py
	$(BIN)/python tests/full_size.py build/models standin-sd15.safetensors standin-sdxl.safetensors
	$(ON_A_GPU) build/models/checkpoints/standin-sd15.safetensors --size 512 --steps 50
	$(ON_A_GPU) build/models/checkpoints/standin-sdxl.safetensors --size 1024 --steps 30

parity: $(VENV)/installed
	$(BIN)/pytest -m parity $(PARITY)

lint: $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check

# mypy cannot follow setuptools' package-dir, so it reads links laid out as the package is installed.
types: $(VENV)/installed
	rm -rf build/typed && mkdir -p build/typed/latentloom
	cd build/typed/latentloom && ln -s ../../../latentloom/*.py ../../../demo ../../../engine ../../../diffusion ../../../nodes ../../../web ../../../workflows .
	cd build/typed && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p latentloom

docs: $(VENV)/installed
	$(BIN)/python -m latentloom.reference > docs/nodes.md
	$(BIN)/latentloom schema > docs/workflow.schema.json

# Only these need Node.js. The last three also need Chromium.
editor: $(MODULES)
	$(EDITOR_NPM) run build

editor-checks: $(MODULES)
	$(EDITOR_NPM) run check
	$(EDITOR_NPM) run build -- --outDir ../../build/editor --logLevel warn
	@diff -rq build/editor web/studio/static || { echo 'The built editor is stale: run `make editor`.'; exit 1; }

editor-tests: $(VENV)/installed $(MODULES)
	$(EDITOR_NPM) test -- $(PLAYWRIGHT)

editor-benchmark: $(VENV)/installed $(MODULES)
	$(EDITOR_NPM) run benchmark

editor-screenshot: $(VENV)/installed $(MODULES)
	$(EDITOR_NPM) run screenshot

$(MODULES): web/editor/package-lock.json
	$(EDITOR_NPM) ci --ignore-scripts --no-audit --no-fund

$(VENV)/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(INSTALL_OPTIONS) --requirement requirements.txt --editable .
	touch $@
