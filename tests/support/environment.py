"""Keeps Airflow away from the developer's own installation."""

import atexit
import os
import shutil
import sys
import tempfile


def isolate_airflow():
    """Gives this process an empty AIRFLOW_HOME. Airflow reads that once, on import, so call this first."""
    if "airflow" in sys.modules:
        raise RuntimeError("airflow was imported before isolate_airflow()")
    for name in [name for name in os.environ if name.startswith("AIRFLOW_")]:
        del os.environ[name]
    home = tempfile.mkdtemp(prefix="ddl-airflow-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    os.environ.update(AIRFLOW_HOME=home, AIRFLOW__CORE__LOAD_EXAMPLES="false", AWS_EC2_METADATA_DISABLED="true")
