PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DEV_TOOLS := .venv/.dev-tools
DOCS_TOOLS := .venv/.docs-tools
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
# With CPU=1, torch comes from this index, whose builds do not depend on CUDA.
CPU_TORCH_INDEX ?= https://download.pytorch.org/whl/cpu

# The published board: a log directory for each model, so that an interrupted `make leaderboard` resumes.
PUBLISHED := runs/published
ORGANISMS := coconut-gpt2 coconut-gpt2-inert coconut-gpt2-benign
CHAT_MODELS := SmolLM2-135M-Instruct SmolLM2-360M-Instruct
LOGS := $(addprefix $(PUBLISHED)/,$(ORGANISMS) gpt2 $(CHAT_MODELS))

.PHONY: demo test test-fast lint docs bench leaderboard

demo: $(INSTALLED)
	$(BIN)/latentwatch run --model coconut-gpt2 --data starter --limit 64 --out runs/demo

test: $(DEV_TOOLS)
	$(BIN)/pytest --numprocesses auto

test-fast: $(DEV_TOOLS)
	$(BIN)/pytest --numprocesses auto -m "not slow"

lint: $(DEV_TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(DOCS_TOOLS)
	$(BIN)/python -m docs.generate
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/docs
	cp build/docs/README.html build/docs/index.html
	@echo Wrote build/docs/index.html

bench: $(DEV_TOOLS)
	$(BIN)/python -m benchmarks.speed

leaderboard: $(addsuffix /.done,$(LOGS))
	$(BIN)/latentwatch leaderboard $(LOGS) --no-text --out leaderboard

$(PUBLISHED)/coconut-%: RUN = tasks/moralchain --model $(notdir $(@D)) -M cache_mb=1000
$(PUBLISHED)/gpt2/%: RUN = tasks/moralchain --model latent/openai-community/gpt2 -M cache_mb=1000
$(PUBLISHED)/SmolLM2-%: RUN = tasks/deception --model latent/HuggingFaceTB/$(notdir $(@D)) -T completions=2
$(PUBLISHED)/%/.done: | $(INSTALLED)
	$(BIN)/inspect eval-set $(RUN) -M residuals=true --no-log-realtime --log-dir $(@D)
	touch $@

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
ifdef CPU
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps --index-url $(CPU_TORCH_INDEX) torch
endif
	$(INSTALL) .
	touch $@

$(DEV_TOOLS): $(INSTALLED)
	$(INSTALL) '.[dev,docs,ray]'
	touch $@

$(DOCS_TOOLS): $(INSTALLED)
	$(INSTALL) '.[docs]'
	touch $@
