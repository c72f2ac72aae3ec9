PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint requirements.lock

.PHONY: demo test lint bench calls cliffs digits lock

demo: $(VENV)/.run
	$(BIN)/basisfit fit examples/sensor.csv "signal_mV ~ poly(temp_C, 3)"

test: $(VENV)/.test
	$(BIN)/python -m pytest -q --numprocesses 2 --dist worksteal

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/speed.py $(ONLY)

calls: $(VENV)/.bench
	$(BIN)/python benchmarks/calls.py $(ONLY)

cliffs: $(VENV)/.run
	$(BIN)/python benchmarks/cliffs.py $(ONLY)

digits: $(VENV)/.test
	$(BIN)/python benchmarks/digits.py

lock: $(VENV)/.run
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

$(VENV)/.run: pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.test $(VENV)/.bench: $(VENV)/.%: $(VENV)/.run
	$(INSTALL) --editable ".[$*]"
	touch $@
