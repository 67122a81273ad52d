PYTHON ?= python3.11
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run test lint tools bench lock

run: .venv/installed
	@.venv/bin/ocuflow init . >/dev/null
	.venv/bin/dvc repro
	@.venv/bin/ocuflow report --no-open

# One thread for each of two test processes is quicker than one process with two.
test: lint
	OMP_NUM_THREADS=1 .venv/bin/pytest --numprocesses 2 --dist loadgroup

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# The servers that some tests run against. Without them, those tests skip.
tools: .tools/bin/weed
.tools/bin/weed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge seaweedfs=4.18 postgresql docker-compose

bench: .venv/installed
	.venv/bin/python benchmarks/training.py

lock:
	uv pip compile --universal --python-version 3.11 --all-extras --no-annotate --no-header pyproject.toml -o requirements.lock

.venv/installed: requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --no-deps --requirement requirements.lock
	.venv/bin/pip install --quiet --no-deps --editable .
	touch $@
