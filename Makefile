# Every target sets up what it needs inside the checkout: Python packages in .venv, programs in .tools.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
FETCH := $(BIN)/python -m outhaul.demo.programs .tools

export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH)

.PHONY: setup test lint demo bench chaos lock clean

# Compiled as an installed wheel is, for machines where Python may not write bytecode by itself.
setup: $(INSTALLED)
	@$(BIN)/python -m compileall -q outhaul core telemetry publisher workers batch benchmarks
	@$(FETCH) redis-server s5cmd minio >/dev/null

test: setup
	@$(FETCH) rclone docker-compose >/dev/null
	@$(BIN)/python -m tests.support.nextflow.releases >/dev/null
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.support.nextflow.rig.lint outhaul tests examples benchmarks

demo: setup
	$(BIN)/outhaul demo $(ARGS)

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

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "outhaul needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock uv

# The lock holds the build backend too, so nothing unpinned is fetched.
$(INSTALLED): requirements.lock pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --requirements requirements.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation --editable .
	@touch $@
