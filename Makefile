# Every target sets up what it needs inside the checkout: Python packages in .venv, programs in .tools.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEMO_INSTALLED := .venv/demo-installed
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
FETCH := $(BIN)/python -m outhaul.demo.programs .tools
PYTEST := $(BIN)/pytest --dist worksteal

export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test-unit test test-all lint bench chaos lock clean setup compiled tools programs nextflow azurite installs

setup: compiled
	@$(FETCH) redis-server s5cmd minio >/dev/null

demo: $(DEMO_INSTALLED)
	@$(FETCH) redis-server >/dev/null
	$(BIN)/outhaul demo $(ARGS)

test-unit: compiled
	$(PYTEST) -n 2 tests/unit $(ARGS)

test: tools
	$(PYTEST) -n 4 -m 'not repeat' $(ARGS)

test-all: tools
	$(PYTEST) -n 4 $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.support.nextflow.rig.lint outhaul tests examples benchmarks

bench: setup
	@$(FETCH) rclone aws >/dev/null
	$(BIN)/python -m benchmarks --write $(ARGS)

chaos: setup
	$(BIN)/python -m benchmarks.chaos $(ARGS)

lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

clean:
	rm -rf .venv .tools dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find . -name __pycache__ -type d -prune -exec rm -rf {} +

# As an installed wheel is, for machines where Python may not write bytecode by itself.
compiled: $(INSTALLED)
	@$(BIN)/python -m compileall -q outhaul core telemetry publisher workers batch benchmarks

# All that the tests run, since none of them installs anything. Most of the time goes on downloads.
tools: compiled
	@$(MAKE) --no-print-directory --jobs 4 programs nextflow azurite installs

programs: $(INSTALLED)
	@$(FETCH) redis-server redis-server@6.2 valkey-server s5cmd minio rclone weed aws docker-compose prometheus >/dev/null

nextflow: $(INSTALLED)
	@$(BIN)/python -m tests.support.nextflow.releases >/dev/null

azurite: $(INSTALLED)
	@$(BIN)/python -m tests.support.azurite

installs: $(INSTALLED)
	@$(BIN)/python -m tests.support.installs

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "outhaul needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock uv

# The lock holds the build backend too, so nothing unpinned is fetched. Most of its modules are never imported.
$(INSTALLED): requirements.lock pyproject.toml | $(BIN)/uv
	$(INSTALL) $(if $(PYTHONDONTWRITEBYTECODE),--compile-bytecode) --requirements requirements.lock
	$(INSTALL) --no-deps --no-build-isolation --editable .
	@touch $@

$(DEMO_INSTALLED): requirements.lock pyproject.toml | $(BIN)/uv
	$(INSTALL) --compile-bytecode --constraints requirements.lock --build-constraints requirements.lock \
		--editable '.[demo]'
	@touch $@
