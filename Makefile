PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install -c $(CONSTRAINTS) -e
# With an NVIDIA card, the bundled CUDA kernels need their compiler too.
BACKENDS := jax,triton$(if $(shell command -v nvidia-smi),$(shell echo ,)cuda)
OPERATORS := softmax,cumsum,online_softmax_step,pasa_step,csr_attention

.PHONY: run run-all test test-slow test-full test-oldest test-gpu lint benchmark

run: $(VENV)/backends
	@echo; echo "1. The bundled kernels of five operators, on each backend that this machine has:"; echo
	$(BIN)/diffcheck run --op $(OPERATORS) --dtype float16 --examples 20 -n auto
	@echo; echo "2. A softmax with a planted fault, which should be found and shrunk:"; echo
	$(BIN)/diffcheck run examples/padded_softmax.py --dtype float32; test $$? = 1
	@echo; echo "That failure was expected. Next: docs/tutorial.md, or make run-all for every bundled kernel."

run-all: $(VENV)/backends
	$(BIN)/diffcheck run -n auto --budget quick

test: $(VENV)/installed
	$(BIN)/pytest -n auto --dist worksteal

# The tests that make test deselects, and each bundled kernel in every type at 100 cases.
test-slow: $(VENV)/installed
	$(BIN)/pytest -n auto --dist worksteal -m "slow or diffcheck" --diffcheck-budget quick

test-full: test test-slow

test-oldest:
	$(MAKE) test-full VENV=.venv-oldest CONSTRAINTS=constraints-oldest.txt

# Uses the machine's own Python, whose torch and JAX are built for its GPU, and no network.
test-gpu:
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation -e .
	$(PYTHON) -c "import torch; print(torch.cuda.get_device_name(), 'torch', torch.__version__)"
	$(PYTHON) -m pytest -n auto --dist worksteal -m "not (slow and diffcheck)" $(PYTEST_FLAGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: $(VENV)/installed
	$(BIN)/python -m benchmarks.zoo

$(VENV)/backends: pyproject.toml $(CONSTRAINTS)
	@echo "Installing diffcheck, torch, Triton and JAX into $(VENV). This takes a few minutes, once."
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) ".[$(BACKENDS)]"
	$(BIN)/python -m compileall -q diffcheck specs implementations benchmarks
	touch $@

$(VENV)/installed: $(VENV)/backends
	@echo "Adding the tools that the tests need."
	$(INSTALL) ".[dev]"
	touch $@
