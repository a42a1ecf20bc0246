PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-slow test-full lint test-gpu benchmark

run: $(VENV)/installed
	$(BIN)/diffcheck run -n auto --budget quick

test: $(VENV)/installed
	$(BIN)/pytest -n auto --dist worksteal

# The tests that make test deselects, and each bundled kernel in every type at 100 cases.
test-slow: $(VENV)/installed
	$(BIN)/pytest -n auto --dist worksteal -m "slow or diffcheck" --diffcheck-budget quick

test-full: test test-slow

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: $(VENV)/installed
	$(BIN)/python -m benchmarks.zoo

# Uses the machine's own Python, whose torch and JAX are built for its GPU, and no network.
test-gpu:
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation -e .
	$(PYTHON) -c "import torch; print(torch.cuda.get_device_name(), 'torch', torch.__version__)"
	$(PYTHON) -m pytest -n auto --dist worksteal -m "not (slow and diffcheck)" $(PYTEST_FLAGS)

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	@echo "Installing diffcheck, torch and JAX into $(VENV); this takes a few minutes, once."
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	$(BIN)/python -m compileall -q diffcheck specs implementations benchmarks
	touch $@
