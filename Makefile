PYTHON ?= $(shell python3.15 -V >/dev/null 2>&1 && echo python3.15 || echo python3)
BIN = .venv/bin
SCENE_BIN = .venv-scene/bin
# A process for each core, and so a thread for each process.
PYTEST = -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile
test-%: export OMP_NUM_THREADS = 1

.PHONY: demo test test-engine test-scene test-oldest lint archive

demo: .venv/demo-installed
	$(BIN)/cascadewarp demo --output demo

test: test-engine
	@if Testing/scene/find-python >/dev/null; then $(MAKE) --no-print-directory test-scene; fi

test-engine: .venv/dev-installed
	$(BIN)/python $(PYTEST) --junit-xml build/engine.xml

test-scene: .venv-scene/installed
	$(SCENE_BIN)/python $(PYTEST) Testing/scene --junit-xml build/scene.xml

# The engine on Slicer's own Python and libraries, with the torch that it has on macOS.
test-oldest: .venv-scene/installed
	$(SCENE_BIN)/python $(PYTEST) $(addprefix Testing/engine/test_,geometry.py networks.py tables.py)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

archive:
	$(PYTHON) Resources/Packaging/archive.py

.PRECIOUS: .venv/%-installed
.venv/%-installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

.venv-scene/installed: Testing/scene/requirements.txt
	python="$$(Testing/scene/find-python)" && "$$python" -m venv .venv-scene
	$(SCENE_BIN)/pip install --quiet --no-compile --requirement $<
	touch $@
