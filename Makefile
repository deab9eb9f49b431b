# make install   install into .venv, with the GPU extras if an NVIDIA GPU is present
# make demo      install, generate a small data set and run the workflow on it; DEMO_ARGS go to Snakemake
# make test      install the test tools too, and run the tests; TEST_ARGS go to pytest
# make quick     the same, without the tests that are marked slow
# make lint      check style, types and the layers of imports

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
STAMPS := $(VENV)/stamps
export PATH := $(CURDIR)/$(BIN):$(PATH)
# uv installs no bytecode, so with this set each start of Snakemake would compile it anew.
unexport PYTHONDONTWRITEBYTECODE

CUDA_13_DRIVER := 580
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
	| sed -n '1s/^\([0-9][0-9]*\)\..*/\1/p')
DRIVER_FITS := $(shell [ "0$(DRIVER)" -ge $(CUDA_13_DRIVER) ] && echo yes)
# The tests compile every CUDA kernel, which needs the GPU packages but no GPU.
CUDA_COMPILER := $(if $(filter Linux,$(shell uname -s)),$(STAMPS)/gpu)
TEST_WORKERS ?= $(shell $(BIN)/python -c 'import os; print(min(max(os.cpu_count() or 2, 2), 8))')

PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# uv is much faster, but it does not read pip's configuration, which a site's mirror may need.
install_packages = $(BIN)/uv pip install --quiet --python $(BIN)/python $(1) \
	|| { echo "uv failed, so pip is tried instead."; $(PIP) $(1); }

.PHONY: install demo test quick lint
.NOTPARALLEL:

install: $(STAMPS)/tapwood $(if $(DRIVER_FITS),$(STAMPS)/gpu)
ifneq ($(DRIVER),)
ifeq ($(DRIVER_FITS),)
	@echo "Note: NVIDIA driver $(DRIVER) is too old for CUDA 13, which needs $(CUDA_13_DRIVER) or later, so Tapwood" \
		"will use the CPU. Update the driver and run make install again to use the GPU."
endif
endif

demo: install
	$(BIN)/python scripts/demo.py $(DEMO_ARGS)

quick: MARKS := -m "not slow"
test quick: install $(STAMPS)/dev $(CUDA_COMPILER)
	$(BIN)/tapwood doctor --compile
	$(BIN)/python -m pytest -n $(TEST_WORKERS) $(MARKS) $(TEST_ARGS)

lint: install $(STAMPS)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

$(STAMPS)/venv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "Tapwood needs Python 3.11 or later, but $(PYTHON) is $$($(PYTHON) -V 2>/dev/null || echo older or missing);" \
			"name another, as in make PYTHON=python3.12" >&2; exit 1; }
	@$(PYTHON) -m venv $(VENV) || { rm -rf $(BIN); \
		echo "$(PYTHON) cannot make $(VENV); on Debian and Ubuntu, install python3-venv" >&2; exit 1; }
	@mkdir -p $(STAMPS) && touch $@

$(STAMPS)/installer: requirements/installer.txt $(STAMPS)/venv
	@$(PIP) --only-binary :all: -r $< || echo "uv could not be installed, so pip will be used."
	@touch $@

$(STAMPS)/workflow $(STAMPS)/dev $(STAMPS)/gpu: $(STAMPS)/%: requirements/%.txt $(STAMPS)/installer
	@echo "Installing $< into $(VENV)"
	@$(call install_packages,-r $<)
	@touch $@

$(STAMPS)/tapwood: pyproject.toml $(STAMPS)/workflow
	@$(call install_packages,--no-deps --no-build-isolation --editable .)
	@touch $@
