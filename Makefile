PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)-lowest
PARALLEL := --numprocesses auto --maxprocesses 8 --dist worksteal
# Between them, these use every dependency but Ray and torch.
LOWEST_TESTS := \
	$(addprefix tests/service/,audio cache chat cli fields files formats inspect job prepare) \
	$(addprefix tests/service/,util/test_generators.py tokenizers/test_fast.py) \
	$(addprefix tests/service/coordinator/test_,misconduct.py refused_keys.py) \
	tests/deploy/test_deploy.py tests/release/test_streams.py tests/project/test_install.py

.PHONY: demo docs test test-all test-lowest lint bench

demo: $(VENV)/.installed
	$(BIN)/seqfeed demo

# The manual as a site, from site/index.html on.
docs: $(VENV)/.installed-docs
	$(BIN)/mkdocs build

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(PARALLEL) -m "not slow and not long"

# The slow tests run one at a time, since some of them share a daemon or a network of the machine.
test-all: test $(VENV)/.installed-all
	$(BIN)/pytest $(PARALLEL) -m "long and not slow"
	$(BIN)/pytest -m slow

# What is left out is slow, and tries our own code more than that of a dependency.
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest $(PARALLEL) -m "not slow" $(LOWEST_TESTS) \
		--ignore tests/service/formats/test_fuzz.py --ignore tests/service/audio/test_parts.py
	$(LOWEST)/bin/pytest tests/service/files/test_s3.py -k "not gz-5"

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

$(VENV)/.installed-docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e ".[docs]"
	touch $@ $(VENV)/.installed

# Each dependency at the lowest version that is allowed and has a wheel, and all that those need at
# the newest. pip cannot resolve that way. The test tools have no bounds, so they come afterwards.
$(LOWEST)/.installed: pyproject.toml Makefile tests/setup/seaweedfs.sh
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST)/bin/python --compile-bytecode \
		--resolution lowest-direct --only-binary :all: --no-binary seqfeed \
		-e ".[audio,hdf,lmdb,s3,tfrecord]"
	$(LOWEST)/bin/pip install --quiet hypothesis kaldi-native-fbank pytest pytest-timeout \
		pytest-xdist jsonschema tomli-w
	bash tests/setup/seaweedfs.sh $(abspath $(LOWEST))
	touch $@

# torch comes first and pinned, so that nothing else pulls in a larger build of it.
$(VENV)/.installed-all: $(VENV)/.installed-dev $(wildcard tests/setup/*.sh)
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet -e ".[dev-all]"
	for script in $(wildcard tests/setup/*.sh); do bash $$script $(abspath $(VENV)) || exit; done
	touch $@
