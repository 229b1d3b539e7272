# The servers and readers that users have. Each target below sets up what it needs, and can be run alone.
# The servers run as another user, so their folder is outside the clone. Delete it to get newer ones.
COMPAT ?= /var/tmp/airflow-ddl-provider
POSTGRES_18 := $(COMPAT)/servers/usr/lib/postgresql/18/bin
PYTEST := $(BIN)/pytest -n $(WORKERS)
COMPAT_PARTS := compat-mysql compat-postgres compat-iceberg compat-fab compat-lowest compat-upgrade compat-upkeep compat-duckdb compat-dbt \
	compat-long compat-extensions compat-continuous compat-privacy

.PHONY: compat $(COMPAT_PARTS)

compat: $(COMPAT_PARTS)

compat-mysql: .venv/.all servers $(COMPAT)/servers/.done
	DDL_TEST_MYSQLD=$(COMPAT)/servers/usr/sbin/mysqld $(PYTEST) -k mysql tests/compat/test_mysql.py tests/mysql \
		tests/contract tests/promises tests/generic/test_keyless.py tests/test_scenarios.py tests/cli/test_impact.py \
		tests/filters

compat-postgres: .venv/.all servers $(COMPAT)/servers/.done
	DDL_TEST_POSTGRES=$(POSTGRES_18) DDL_TEST_TIMESCALE=$(POSTGRES_18) $(PYTEST) -k postgres tests/postgres \
		tests/compat/test_postgres.py tests/contract tests/policy/test_dependents.py tests/test_types.py \
		tests/test_scenarios.py tests/cli/test_impact.py
	DDL_TEST_POSTGRES=$(POSTGRES_18) $(PYTEST) tests/policy/test_views.py
	DDL_TEST_POSTGRES=$(POSTGRES_18) $(PYTEST) tests/compat/test_failover.py
	DDL_TEST_TIMESCALE=$(POSTGRES_18) $(PYTEST) tests/compat/test_timescale.py

compat-iceberg: .venv/.all servers $(COMPAT)/java/.done
	DDL_TEST_JAVA=$(COMPAT)/java DDL_TEST_ICEBERG=rest $(PYTEST) -k iceberg tests/iceberg --ignore tests/iceberg/test_catalogs.py tests/contract \
		tests/verify tests/test_types.py tests/test_scenarios.py
	DDL_TEST_JAVA=$(COMPAT)/java $(PYTEST) tests/compat/test_spark.py tests/compat/test_rest_catalog.py \
		tests/compat/test_ranges.py tests/compat/test_spark_options.py

compat-fab: .venv/.all servers
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/fab
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv/fab/bin/python --editable ".[all]" \
		--requirement requirements-dev.txt apache-airflow-providers-fab==3.12.0
	.venv/fab/bin/pytest tests/compat/test_fab.py

compat-lowest: .venv/.all servers
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv/lowest/bin/python --resolution lowest-direct \
		--editable . --requirement pyproject.toml --extra postgres --extra mysql \
		$$(grep -E '^(duckdb|pytest)' requirements-dev.txt)
	.venv/lowest/bin/airflow-ddl demo
	.venv/lowest/bin/pytest -n $(WORKERS) -k "not (db2 or informix or duckdb)" tests/contract tests/airflow_layer/test_parsing.py

compat-long: .venv/.all servers
	$(PYTEST) -m long

compat-upgrade: .venv/.all servers
	$(PYTEST) tests/compat/test_upgrade.py

compat-upkeep: .venv/.all servers
	$(PYTEST) tests/compat/test_upkeep.py

compat-continuous: .venv/.all servers
	$(BIN)/pytest tests/compat/test_continuous.py tests/compat/test_following_through_trouble.py

compat-privacy: .venv/.all servers
	$(BIN)/pytest tests/compat/test_privacy.py

compat-duckdb: .venv/.all servers
	$(PYTEST) tests/compat/test_duckdb.py

compat-extensions: .venv/.all servers $(COMPAT)/pgvector/.done
	sh scripts/install-debian-packages.sh 'postgresql-postgis=/usr/lib/postgresql/*/lib/postgis-3.so'
	DDL_TEST_PGVECTOR=$(COMPAT)/pgvector/usr/lib/postgresql/18/bin $(PYTEST) tests/compat/test_extensions.py

$(COMPAT)/pgvector/.done:
	sh scripts/install-debian-packages.sh patchelf=/usr/bin/patchelf
	rm -rf $(@D)
	sh scripts/debian-unpack.sh $(@D) sid postgresql-18 postgresql-18-pgvector tzdata
	@touch $@

compat-dbt: .venv/.all servers
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/dbt
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv/dbt/bin/python dbt-core==1.11.17 dbt-postgres==1.11.0
	DDL_TEST_DBT=$(CURDIR)/.venv/dbt/bin/dbt $(BIN)/pytest tests/compat/test_dbt.py

$(COMPAT)/servers/.done:
	sh scripts/install-debian-packages.sh patchelf=/usr/bin/patchelf
	rm -rf $(@D)
	sh scripts/debian-unpack.sh $(@D) sid mysql-server-core postgresql-18 postgresql-18-repack postgresql-18-timescaledb tzdata
	@touch $@

$(COMPAT)/java/.done: $(wildcard tests/compat/java/*.java) tests/compat/java/prepare.sh | $(BIN)/uv
	sh scripts/install-debian-packages.sh 'openjdk-17-jdk-headless=/usr/lib/jvm/*17*/bin/javac' \
		libpostgresql-jdbc-java=/usr/share/java/postgresql.jar
	PATH="$(CURDIR)/$(BIN):$$PATH" sh tests/compat/java/prepare.sh $(@D)
	@touch $@
