# Every target builds what it needs: .venv, node_modules, a browser.
PYTHON ?= python3
BIN := .venv/bin
ENV := .venv/.installed
NODE := node_modules/.installed
BUNDLE := profviz/web/bundle
# Nothing imports a tab. Each *-tab.js registers itself, so all of them are entry points beside the two hosts.
ENTRY_POINTS := profviz/web/hosts/page.js profviz/web/hosts/widget.js $(sort $(wildcard profviz/web/*/*-tab.js))
define bundle_into
	@printf 'export * from "./%s";' $(ENTRY_POINTS) | npx esbuild --bundle --minify --format=esm --target=es2023 --log-level=warning --outfile=$(1)/explorer.js
	@cat $(sort $(wildcard profviz/web/css/*.css)) | npx esbuild --loader=css --minify --log-level=warning > $(1)/explorer.css
endef
# The environment's modules are compiled on first use, and must then stay compiled.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: lab test check format examples counts aliases schemas screenshots browser
.PHONY: bench bench-calls bench-recording bench-nsight bench-memory bench-overhead bench-advice bench-verdicts bench-trial bench-what-if bench-ranks fuzz hazards gpu-check binder versions install-check recipes
.PHONY: docs hosts bundle bundle-check

# Containers run as root, which Jupyter refuses unless it is told. The server stays on loopback, behind its token.
lab: $(ENV)
	$(BIN)/jupyter lab --allow-root --ip=127.0.0.1 $(ARGS) notebooks/01-tour.ipynb

test: $(ENV) browser
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

check: $(ENV) $(NODE) bundle-check
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict
	npx biome check --error-on-warnings
	npx tsc

# The browser runs the bundle, not the sources in profviz/web. It is committed, so that installing needs no Node.
bundle: $(NODE)
	$(call bundle_into,$(BUNDLE))

bundle-check: $(NODE)
	$(call bundle_into,node_modules/.bundle)
	@diff -rq node_modules/.bundle $(BUNDLE) || { echo "The bundle is out of date. Run make bundle, and commit it."; exit 1; }

# The manual as a website, in site/. A dead link fails it.
docs: $(ENV)
	$(BIN)/python -m scripts.generate_reference
	$(BIN)/mkdocs build --strict

format: $(ENV) $(NODE)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	npx biome check --write

# glibc keeps its heap, so that page faults don't make some steps slower than others.
examples: $(ENV)
	MALLOC_TRIM_THRESHOLD_=8000000000 MALLOC_MMAP_THRESHOLD_=32000000 $(BIN)/python -m scripts.record_examples $(ARGS)

# torch starts valgrind on whichever python is first on PATH.
counts: $(ENV)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python scripts/record_counts.py

aliases: $(ENV)
	$(BIN)/python scripts/generate_aliases.py

schemas: $(ENV)
	$(BIN)/python scripts/generate_schemas.py

# HolisticTraceAnalysis pins other versions of pandas, so it has an environment of its own.
bench: $(ENV) browser .venv/hta/bin/python
	$(BIN)/python -m benchmarks.speed --hta .venv/hta/bin/python $(ARGS)
	$(BIN)/python -m benchmarks.calls

.venv/hta/bin/python:
	$(PYTHON) -m venv .venv/hta
	.venv/hta/bin/python -m pip install --quiet HolisticTraceAnalysis

bench-calls: $(ENV)
	$(BIN)/python -m benchmarks.calls $(ARGS)

bench-ranks: $(ENV)
	$(BIN)/python -m benchmarks.ranks $(ARGS)

# ARGS names a reader, as scripts/fuzz.py lists them, and then libFuzzer's options.
fuzz: $(ENV)
	$(BIN)/python -m pip install --quiet atheris
	$(BIN)/python -m scripts.fuzz $(or $(ARGS),events -max_total_time=300)

hazards: $(ENV)
	$(BIN)/python -m scripts.check_hazards

# Without a GPU the tests would all be skipped, and that must not pass for a success.
gpu-check: $(ENV)
	@$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit(f'torch {torch.__version__} sees no GPU.')"
	$(BIN)/pytest -m cuda tests/capture $(ARGS)

bench-recording: $(ENV)
	$(BIN)/python -m benchmarks.recording $(ARGS)

bench-nsight: $(ENV)
	$(BIN)/python -m benchmarks.nsight $(ARGS)

bench-memory: $(ENV)
	$(BIN)/python -m benchmarks.memory

bench-overhead: $(ENV)
	$(BIN)/python -m benchmarks.overhead $(ARGS)

bench-what-if: $(ENV)
	$(BIN)/python -m benchmarks.what_if

bench-verdicts: $(ENV)
	$(BIN)/python -m benchmarks.verdicts $(ARGS)

bench-advice: $(ENV)
	$(BIN)/python -m benchmarks.advice $(ARGS)

bench-trial: $(ENV)
	$(BIN)/python -m benchmarks.trial $(ARGS)

# These build new environments, so they are not part of CI. The first two need micromamba, mamba or conda.
binder:
	PYTHON=$(PYTHON) bash scripts/check_binder.sh $(ARGS)

# ARGS names a row, oldest, colab or newest, and then pytest's options.
versions: browser
	$(BIN)/python scripts/check_versions.py $(ARGS)

install-check: $(ENV) browser
	PROFVIZ_INSTALL_CHECK=1 $(BIN)/pytest tests/test_install.py

# Notebook 7 and marimo stay out of the environment that CI builds. Firefox must be on PATH.
# A newer Playwright sends commands that Firefox ESR lacks.
hosts: $(ENV) browser
	$(PYTHON) -m venv .venv/hosts
	.venv/hosts/bin/python -m pip install --quiet --editable ".[lab]" marimo notebook pytest pytest-timeout "playwright==1.58.*"
	PROFVIZ_HOSTS=1 .venv/hosts/bin/pytest tests/browser/test_hosts.py $(ARGS)

recipes: $(ENV) browser
	$(BIN)/python -m scripts.run_recipes $(ARGS)

screenshots: $(ENV) browser
	$(BIN)/python -m scripts.take_screenshots

browser: $(ENV)
	@sh scripts/install_browser.sh $(BIN)/python

# Compiling every module of torch would take longer than the rest of the installation.
$(ENV): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile -r requirements-dev.txt
	touch $@

$(NODE): package.json package-lock.json
	npm ci --no-audit --no-fund
	touch $@
