PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed
CONSUMERS := .venv/consumers/installed
PEERS := .venv/peers/installed

.PHONY: demo test lint generate constraints install consumers image-test crash-test bench

demo: $(INSTALLED)
	$(BIN)/hospital-cl demo

test: $(INSTALLED)
	$(BIN)/pytest

# These three take too long for every change.
image-test: $(INSTALLED)
	$(BIN)/python tools/image_test.py

crash-test: $(INSTALLED)
	$(BIN)/python -m tests.crashes.trials --kills 200 --faults all

bench: $(INSTALLED) $(PEERS)
	$(BIN)/python -m compileall -q hospital_cl  # As pip has done for the peers.
	PYTHONPATH=. $(BIN)/python benchmarks/speed.py $(WORK)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/generate.py --check

# The JSON Schemas and the reference pages, after a change to a document, a command or a setting.
generate: $(INSTALLED)
	$(BIN)/python tools/generate.py

# Pins whatever .venv holds now.
constraints:
	$(BIN)/pip list --format=freeze --exclude hospital-cl --exclude pip > constraints.txt

install: $(INSTALLED)

consumers: $(CONSUMERS)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

# Other people's runtimes and server, which need an older Python and older libraries than ours.
$(CONSUMERS): tests/serving/consumers.txt | $(INSTALLED)
	rm -rf .venv/consumers
	micromamba create --quiet --yes --prefix .venv/consumers --channel conda-forge python=3.11 pip
	.venv/consumers/bin/pip install --quiet --disable-pip-version-check --no-deps --requirement $<
	touch $@

# What users would pick instead. It borrows our PyTorch, so that both sides run the same one.
# addsitedir also brings setuptools' distutils, which Avalanche needs.
$(PEERS): benchmarks/peers/requirements.txt | $(INSTALLED)
	$(PYTHON) -m venv .venv/peers
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(echo .venv/peers/lib/*/site-packages)/ours.pth"
	.venv/peers/bin/pip install --quiet --disable-pip-version-check --constraint constraints.txt --requirement $<
	touch $@
