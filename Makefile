# The first Python on the PATH that pyproject.toml allows.
SUPPORTED = import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))
CANDIDATES = python3 python3.13 python3.12 python3.11 python3.14
PYTHON ?= $(shell for name in $(CANDIDATES); do $$name -c '$(SUPPORTED)' 2>/dev/null && echo $$name && break; done)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run check test lint tools bench gpu-check lowest lock

run: .venv/installed
	@.venv/bin/ocuflow init . >/dev/null
	.venv/bin/dvc repro
	@.venv/bin/ocuflow report --no-open

# One thread for each of two test processes is quicker than one process with two.
VENV = .venv
PYTEST = OMP_NUM_THREADS=1 $(VENV)/bin/pytest --numprocesses 2 --dist loadgroup

check: lint
	$(PYTEST) tests/unit

# Tests start hundreds of processes, which would each compile the package where Python may not write bytecode.
test: lint
	.venv/bin/python -m compileall -q src
	$(PYTEST)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# The servers that some tests run against. Without them, those tests skip.
tools: .tools/bin/weed
.tools/bin/weed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools --channel conda-forge seaweedfs=4.18 postgresql docker-compose

# On the sample by default. For real figures, name a workspace, its PCRNet and folders of photographs.
WORKSPACE ?= .
MODEL ?= sample@pcrnet18
ROUNDS ?= 3
bench: .venv/installed $(if $(filter .,$(WORKSPACE)),run)
	.venv/bin/python benchmarks/training.py $(SMALL)
	.venv/bin/python benchmarks/prediction.py $(WORKSPACE) $(MODEL) $(SMALL:%=--small %) $(LARGE:%=--large %) --rounds $(ROUNDS)
	.venv/bin/python benchmarks/waiting.py $(WORKSPACE) $(MODEL)
	.venv/bin/python benchmarks/intake.py 10000 100000 --rounds $(ROUNDS)
	$(if $(FOUNDATION),.venv/bin/python benchmarks/fast.py $(WORKSPACE) $(FOUNDATION))
	$(if $(SCANS),.venv/bin/python benchmarks/oct_heatmaps.py $(SCANS) --rounds $(ROUNDS))

# It builds no .venv, and takes the host's python3 where there is none. REHEARSE=1 tries it on a CPU.
gpu-check:
	python3 benchmarks/gpu_check.py $(if $(REHEARSE),--rehearse) $(if $(RESULT),--out $(RESULT))

# With every library at the lowest version that pyproject.toml allows. TESTS=tests runs the whole suite.
TESTS ?= tests/unit tests/integration/test_serve_install.py \
	tests/integration/test_foundation.py::test_int8_answers_like_fp32_and_never_by_its_batch \
	tests/e2e/test_pipeline.py::test_pcrnet_learns_the_planted_lesions_and_is_promoted
lowest: VENV = .venv-lowest
lowest:
	uv venv --quiet --clear --python 3.11 $(VENV)
	uv pip install --quiet --python $(VENV) --resolution lowest-direct --all-extras -r pyproject.toml --editable .
	$(PYTEST) $(TESTS)

lock:
	uv pip compile --universal --python-version 3.11 --all-extras --no-annotate --no-header pyproject.toml -o requirements.lock

# pip keeps one core busy, so PyTorch's half of the lock is installed beside the other.
INSTALL = .venv/bin/pip install --quiet --no-deps
TORCH = -E '^(torch|triton|nvidia|cuda|sympy)'
.venv/installed: requirements.lock pyproject.toml
	$(or $(PYTHON),$(error found no Python from 3.11 to 3.14; name one, as in `make PYTHON=/usr/bin/python3.12`)) -m venv .venv
	grep $(TORCH) requirements.lock > .venv/torch.txt
	grep -v $(TORCH) requirements.lock > .venv/rest.txt
	$(INSTALL) --requirement .venv/torch.txt & $(INSTALL) --requirement .venv/rest.txt && wait $$!
	$(INSTALL) --editable .
	touch $@
