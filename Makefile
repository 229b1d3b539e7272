PYTHON ?= python3
WORKERS ?= 2
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

# Debian packages, each as package=a file that proves it is there. The MySQL driver is compiled when it is installed.
BUILD_PACKAGES := 'gcc=/usr/bin/gcc' 'pkg-config=/usr/bin/pkg-config' 'libmariadb-dev=/usr/include/mariadb/mysql.h' \
	'python3-dev=$(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_path(\"include\"))")/Python.h'
TEST_PACKAGES := 'postgresql=/usr/lib/postgresql/*/bin/initdb' 'mariadb-server=/usr/sbin/mariadbd' \
	'chromium=/usr/bin/chromium' 'redis-server=/usr/bin/redis-server' 'openssl=/usr/bin/openssl' \
	'locales=/usr/share/i18n/locales/de_DE' 'pgbouncer=/usr/sbin/pgbouncer'

export AWS_EC2_METADATA_DISABLED := true
# The tests start Python hundreds of times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick soak bench lint servers

demo: .venv/.plain
	$(BIN)/airflow-ddl demo

test: lint servers
	$(BIN)/pytest -n $(WORKERS) -m "not long"

quick: lint servers
	$(BIN)/pytest -n $(WORKERS) -m "not (slow or long)"

soak: .venv/.all servers
	SOAK=$(or $(SOAK),30) $(BIN)/pytest -n $(WORKERS) tests/promises tests/verify/test_comparison.py

bench: .venv/.all .venv/peers servers
	$(BIN)/python -m benchmarks --peers .venv/peers/bin/python --plot docs/images/benchmarks.png

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

servers:
	@sh scripts/install-debian-packages.sh $(TEST_PACKAGES) || echo "Tests that need a missing server will be skipped."
	@sh scripts/install-debian-packages.sh \
		"postgresql-$$(ls /usr/lib/postgresql 2>/dev/null | sort -n | tail -n 1)-repack=/usr/lib/postgresql/*/bin/pg_repack" \
		|| echo "Tests that need pg_repack will be skipped."

$(BIN)/uv:
	sh scripts/create-venv.sh $(PYTHON)

.venv/.plain: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(INSTALL) --editable . --constraint requirements-dev.txt
	@touch $@

.venv/.all: pyproject.toml requirements-dev.txt | $(BIN)/uv
	@sh scripts/install-debian-packages.sh $(BUILD_PACKAGES) || echo "The MySQL driver may fail to compile."
	$(INSTALL) --editable ".[all]" --requirement requirements-dev.txt
	@touch $@ .venv/.plain

.venv/peers: benchmarks/requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $@
	$(BIN)/uv pip install --quiet --compile-bytecode --python $@/bin/python --requirement $<

include tests/compat/compat.mk
