PYTHON ?= python3
NEWEST := 3.14
VENV ?= .venv
BIN := $(VENV)/bin
PIP := -m pip install --quiet --disable-pip-version-check

.PHONY: demo console test slow journeys newest lint docs api wheel chaos bench peers everyday notices recipes redis minio

demo: $(VENV)/.demo
	@$(BIN)/starter demo

console: $(VENV)/.console redis
	@$(BIN)/starter demo --console

test: $(VENV)/.dev redis
	$(BIN)/pytest --numprocesses 4 --dist worksteal --quiet -m 'not slow'

slow: $(VENV)/.dev redis minio
	$(BIN)/pytest --numprocesses 4 --dist worksteal --quiet -m slow

# The console's browser tests again: in the `firefox` that is on PATH, on Sentinel, and on a cluster.
journeys: $(VENV)/.dev .venv-firefox/.ready redis
	CONSOLE_BROWSER=firefox PYTHONPATH=.venv-firefox $(BIN)/pytest --numprocesses 2 --quiet -m browser tests/console
	CONSOLE_REDIS=sentinel $(BIN)/pytest --numprocesses 2 --quiet -m browser tests/console
	CONSOLE_REDIS=cluster $(BIN)/pytest --numprocesses 2 --quiet -m browser tests/console

# The replay tests on the newest Python that is supported. Each environment also replays what the other records.
# Django 6, which has the task API built in, needs that Python too.
newest: $(VENV)/.dev .venv-newest/.ready redis
	.venv-newest/bin/pytest --numprocesses 2 --quiet tests/replay tests/programs tests/django_tasks

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	luacheck --quiet clockout

# The manual as a site, in site/. A broken link or anchor fails the build. `.venv-docs/bin/mkdocs serve` shows it.
docs: .venv-docs/.ready
	NO_MKDOCS_2_WARNING=1 .venv-docs/bin/mkdocs build

# Writes docs/api.md and docs/api/ again, after a change to a public signature or docstring.
api:
	$(PYTHON) tools/api_pages.py

wheel: $(VENV)/.dev redis
	.ci/check-wheel $(BIN)/python

chaos: $(VENV)/.dev redis
	$(BIN)/python -m tests.chaos.run $(CHAOS)

bench: $(VENV)/.dev peers everyday notices
	$(BIN)/python -m benchmarks.own
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.flow
	$(BIN)/python -m benchmarks.workflows
	$(BIN)/python -m benchmarks.entities
	$(BIN)/python -m benchmarks.values
	$(BIN)/python -m benchmarks.maps
	$(BIN)/python -m benchmarks.outbox
	$(BIN)/python -m benchmarks.console
	$(BIN)/python -m benchmarks.interfaces
	$(BIN)/python -m benchmarks.migration
	$(BIN)/python -m benchmarks.replica
	$(BIN)/python -m benchmarks.autoscale

# The comparison with the peers. It needs micromamba and Node.
peers: .venv-peers/.ready benchmarks/node_modules/.ready redis
	.venv-peers/bin/python -m benchmarks.peers $(PEERS)

everyday: .venv-peers/.ready benchmarks/node_modules/.ready redis
	.venv-peers/bin/python -m benchmarks.everyday $(EVERYDAY)

notices: .venv-peers/.ready redis
	.venv-peers/bin/python -m benchmarks.notices $(NOTICES)

# The recipes in deploy/, against a Kubernetes control plane and moto on loopback. It needs micromamba, and Linux.
recipes: $(VENV)/.dev .venv-tools/.ready .venv-aws/.ready redis
	$(BIN)/pytest --quiet --timeout 400 -o python_files='check_*.py' tests/deploy/real $(RECIPES)

redis:
	@.ci/install-redis

minio:
	@.ci/install-minio "$(CURDIR)/.venv-minio"

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo $(VENV)/.console $(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python $(PIP) --editable '.[$(subst .,,$(@F))]'
	@touch $@

.venv-docs/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-docs
	.venv-docs/bin/python $(PIP) --editable '.[docs]'
	@touch $@

.venv-newest/.ready: pyproject.toml
	python=$$(.ci/find-python $(NEWEST) "$(CURDIR)/.venv-python") && "$$python" -m venv .venv-newest
	.venv-newest/bin/python $(PIP) --editable '.[test]' 'django>=6' 'psycopg[binary]' opentelemetry-sdk sentry-sdk
	@touch $@

# Playwright 1.66 sends a command that Firefox 157 does not have.
.venv-firefox/.ready: | $(BIN)/python
	$(BIN)/python $(PIP) --upgrade --target .venv-firefox playwright==1.64.1
	@touch $@

# One Python for Clockout and its peers: the oldest that ArdiQ runs on.
.venv-peers/bin/temporal:
	rm -rf .venv-peers
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-peers" --override-channels --channel conda-forge \
		python=3.12 pip temporalio-cli=1.7.0

.venv-peers/.ready: benchmarks/requirements.txt pyproject.toml | .venv-peers/bin/temporal
	.venv-peers/bin/python $(PIP) --editable . --requirement $<
	@touch $@

benchmarks/node_modules/.ready: benchmarks/package.json
	cd benchmarks && npm install --loglevel error --no-package-lock --no-audit --no-fund --no-update-notifier
	@touch $@

.venv-tools/.ready:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-tools" --override-channels --channel conda-forge \
		kubernetes-server kubernetes-client etcd docker-compose awscli
	@touch $@

# Version 1 of the aws program. conda-forge's is version 2.
.venv-aws/.ready:
	$(PYTHON) -m venv .venv-aws
	.venv-aws/bin/python $(PIP) 'awscli<2' 'moto[server]'
	@touch $@
