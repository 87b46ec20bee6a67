PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PROMPT ?= a lighthouse at dusk
export PROMPT

.PHONY: image serve test parity lint types docs

image: $(VENV)/installed
	$(BIN)/latentloom run workflows/txt2img.json --set prompt="$$PROMPT" --output output

serve: $(VENV)/installed
	$(BIN)/latentloom serve

test: $(VENV)/installed
	$(BIN)/pytest

parity: $(VENV)/installed
	$(BIN)/pytest -m parity $(PARITY)

lint: $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check

# mypy cannot follow setuptools' package-dir, so it reads links laid out as the package is installed.
types: $(VENV)/installed
	rm -rf build/typed && mkdir -p build/typed/latentloom
	cd build/typed/latentloom && ln -s ../../../latentloom/*.py ../../../demo ../../../engine ../../../diffusion ../../../nodes ../../../web .
	cd build/typed && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p latentloom

docs: $(VENV)/installed
	$(BIN)/python -m latentloom.reference > docs/nodes.md

$(VENV)/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	touch $@
