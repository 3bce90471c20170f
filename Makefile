PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install serve test lint up down

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

serve: install
	$(BIN)/clipshift serve $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

.PHONY: train accuracy labels cascade faults soak speed gpu papers

faults: install
	for run in 1 2 3 4 5 6 7 8 9 10; do $(BIN)/pytest -q tests/service/test_faults.py || exit; done

soak: install
	$(BIN)/python -m benchmarks.soak

speed: install
	for name in serving runtimes companion text_tower learning_load keeping_up plumbing start_up growth shortcuts export; do \
	  $(BIN)/python -m benchmarks.$$name || exit; done

papers: install
	$(BIN)/python -m benchmarks.papers $(ARGS)

train: install
	$(BIN)/python -m training train $(ARGS)

accuracy: install
	$(BIN)/python -m training score $(ARGS)

labels: install
	$(BIN)/python -m benchmarks.labels $(ARGS)

cascade: install
	$(BIN)/python -m benchmarks.cascade accuracy $(ARGS)
	$(BIN)/python -m benchmarks.cascade speed $(ARGS)

gpu: install
	$(BIN)/python -m benchmarks.gpu $(ARGS)

COMPOSE ?= docker compose

# The choice of files is kept in .env, so that every later `docker compose` command follows it.
up: .env
	umask 077 && { grep -vx '$(WITH_GPU)' .env; $(if $(GPU),echo '$(WITH_GPU)';) } > .env.new
	mv .env.new .env
	$(COMPOSE) up --build --detach --wait

down:
	$(COMPOSE) down

WITH_GPU := COMPOSE_FILE=docker-compose.yml:docker-compose.gpu.yml
SECRETS := CLIPSHIFT_API_KEY CLIPSHIFT_METRICS_KEY REDIS_PASSWORD GRAFANA_PASSWORD

.env:
	umask 077 && for name in $(SECRETS); do \
	  echo "$$name=$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"; done > $@
