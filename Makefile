# Each target sets up what it needs in $(VENV). DATABASE_URL selects PostgreSQL.
PYTHON ?= python3
VENV ?= .venv
PORT ?= 8000
BIN := $(VENV)/bin
PIP ?= $(BIN)/python -m pip
# Many tests wait for other processes, so three of them keep two cores busy.
JOBS ?= 3
# SKIP is an expression of markers to leave out, such as "soak or any_database".
skipped = $(if $(SKIP),and not ($(SKIP)))
# Small chunks spread the tests that start processes, and keep the order that tests/racing.py needs.
QUICK = -n $(JOBS) --maxschedchunk 4 -m "not slow and not soak $(skipped)"
# Every child process would otherwise compile the whole project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench chaos demo lint serve test test-lowest test-slow

demo: $(VENV)/.demo
	$(BIN)/python manage.py migrate --verbosity 0
	$(BIN)/python manage.py import_customers project/customers/samples/*.csv

serve: $(VENV)/.demo
	$(BIN)/python manage.py serve --settings=project.showcase.settings --port $(PORT)

test: $(VENV)/.test
	$(BIN)/pytest $(QUICK) $(ARGS)

test-slow: $(VENV)/.test
	$(BIN)/pytest -n $(JOBS) --dist worksteal -m "(slow or soak) $(skipped)" $(ARGS)

# The tests that lean most on the libraries. Each runs on one database: those that use psycopg
# most run on PostgreSQL.
LIBRARY_TESTS := $(addprefix tests/integration/,admin customers insights integrations) \
	$(addprefix tests/unit/,core customers integrations memory/test_reports.py pool/test_lifetime.py)
PSYCOPG_TESTS := $(addprefix tests/,store/backends store/items integration/engine)

test-lowest: .venv-lowest/.installed
	.venv-lowest/bin/pytest $(QUICK) $(if $(DATABASE_URL),$(PSYCOPG_TESTS),$(LIBRARY_TESTS)) $(ARGS)

.venv-lowest/.installed: pyproject.toml .ci/lowest.py
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python .ci/lowest.py > $(@D)/pins.txt
	$(@D)/bin/python -m pip install --quiet uv
	$(@D)/bin/uv pip install --quiet --python $(@D)/bin/python -r $(@D)/pins.txt --editable ".[test]"
	touch $@

# CHAOS_SEED picks another run of random faults.
chaos: $(VENV)/.test
	CHAOS_ITEMS=100000 CHAOS_FAULTS=200 $(BIN)/pytest -q -rP tests/faults/test_chaos.py -k random
	$(BIN)/pytest -q -n $(JOBS) --dist worksteal -m soak

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run

# The peers stay out of $(VENV). For the options: make bench ARGS=--help
bench:
	@$(MAKE) --silent VENV=.venv-bench .venv-bench/.bench
	.venv-bench/bin/python -u -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml. With PIP="uv pip", VIRTUAL_ENV says where to install.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	VIRTUAL_ENV=$(VENV) $(PIP) install --quiet --editable ".[$*$(if $(DATABASE_URL),$(comma)postgres)]"
	touch $@

comma := ,
