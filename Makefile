PYTHON ?= python3
WORKERS ?= 2
BIN := .venv/bin
INSTALLED := .venv/.installed

# Debian packages that the tests need, each as package=a file that proves it is there.
TEST_PACKAGES := 'postgresql=/usr/lib/postgresql/*/bin/initdb' 'mariadb-server=/usr/sbin/mariadbd' 'chromium=/usr/bin/chromium'

export AWS_EC2_METADATA_DISABLED := true

.PHONY: demo test quick lint servers

demo: $(INSTALLED)
	$(BIN)/airflow-ddl demo

test: lint servers
	$(BIN)/pytest -n $(WORKERS)

quick: lint servers
	$(BIN)/pytest -n $(WORKERS) -m "not slow"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

servers:
	@sh scripts/install-debian-packages.sh $(TEST_PACKAGES) || echo "Tests that need a missing server will be skipped."

$(BIN)/uv:
	sh scripts/create-venv.sh $(PYTHON)

$(INSTALLED): pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[all]" --requirement requirements-dev.txt
	@touch $@
