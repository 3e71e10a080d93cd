PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all lint bench

demo: $(VENV)/.installed
	$(BIN)/seqfeed demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -m "not slow"

test-all: test $(VENV)/.installed-all
	$(BIN)/pytest -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# CORPORA is a folder of line-parallel NAME.en.gz and NAME.de.gz, with a SentencePiece *.model.
# DOCUMENTS and CLIPS add the works on packing and speech. See benchmarks/compare.py --help for ARGS.
bench: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/compare.py $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@ $(VENV)/.installed

# torch comes first and pinned, so that nothing else pulls in a larger build of it.
$(VENV)/.installed-all: $(VENV)/.installed-dev $(wildcard tests/setup/*.sh)
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet -e ".[dev-all]"
	for script in $(wildcard tests/setup/*.sh); do bash $$script $(abspath $(VENV)) || exit; done
	touch $@
