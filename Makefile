PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := "$(BIN)/python" -m pip install --quiet --no-compile --constraint constraints.txt
IN_VENV := PATH="$(BIN):$$PATH"
NATIVE := $(wildcard fairseq_natlev/csrc/*)
# pip would compile every module to bytecode, on one core. These are half of them.
RARELY_IMPORTED := /(tests?|examples|benchmarks|transformers/models|torch/testing/_internal)/
DEMO_TRACE := "$(BIN)/natlev" translate 2>&1 >/dev/null --trace --input work/demo.en

.PHONY: install demo test test-quick test-install lint sanitize runtime gpu-check gpu-pack

install: $(VENV)/.installed

# pip 24.1 and later refuse omegaconf 2.0, which fairseq needs; constraints.txt holds pip back.
$(VENV)/.dependencies: constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) pip setuptools wheel Cython
	$(PIP) --no-build-isolation fastBPE
	touch $@

$(VENV)/.installed: $(VENV)/.dependencies pyproject.toml setup.py natlev_boot.pth $(NATIVE) \
		$(wildcard requirements/*)
	$(PIP) --editable '.[dev,bench]'
	-"$(BIN)/python" -m compileall -qq -j 0 -x '$(RARELY_IMPORTED)' $(VENV)/lib
	touch $@

demo: install
	$(IN_VENV) natlev run demo --workdir work/demo
	@head -n 3 work/demo/corpus/test.en > work/demo.en
	@head -n 3 work/demo/corpus/test.de \
		| awk 'NR == 1 {$$2 = ""} NR == 2 {$$2 = $$2 " " $$2} NR == 3 {$$2 = "maus"} 1' > work/demo.de
	@printf '\nThe fertility model, step by step:\n\n'
	@$(DEMO_TRACE) work/demo/models/fertility
	@printf '\nThe Levenshtein model gets drafts with a dropped, a doubled and a wrong word:\n\n'
	@$(DEMO_TRACE) work/demo/models/levenshtein --drafts work/demo.de
	@printf '\nThis corpus is a toy: its scores show that the parts work, and no more.\n'

# A third worker runs while another waits for a shared model or a child process.
test: install
	$(IN_VENV) python -m compileall -q fairseq_natlev _natlev_boot.py  # hundreds of commands import it
	$(IN_VENV) pytest --numprocesses 3 --dist worksteal -m 'not install' $(PYTEST_FLAGS)

test-quick: install
	$(IN_VENV) pytest -q -r fE tests/unit $(PYTEST_FLAGS)

test-install: install
	$(IN_VENV) pytest -m install

lint: install
	$(IN_VENV) ruff check .
	$(IN_VENV) ruff format --check .
	$(IN_VENV) mypy
	$(IN_VENV) lint-imports
	$(IN_VENV) clang-format --dry-run --Werror $(NATIVE) tests/native/*.cpp

sanitize:
	mkdir -p build
	$(CXX) -std=c++17 -O1 -g -Wall -Wextra -Wno-psabi -pthread -fsanitize=address,undefined \
		-fno-sanitize-recover=all -Ifairseq_natlev/csrc -o build/sanitized tests/native/main.cpp \
		$(addprefix fairseq_natlev/csrc/,oracle_cpu.cpp aligner.cpp attention.cpp \
		search.cpp best.cpp shortlist.cpp)
	build/sanitized

runtime:
	$(PYTHON) -m venv build/wheel
	build/wheel/bin/python -m pip install --quiet --constraint constraints.txt wheel
	build/wheel/bin/python tools/light_wheel.py dist

gpu-check: install
	$(IN_VENV) python -m benchmarks.gpu_check

gpu-pack:
	$(PYTHON) tools/gpu_pack.py dist --without $(WITHOUT)
