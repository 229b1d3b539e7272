"""Earlier releases, taken from git."""

import subprocess
from pathlib import Path

FIRST_RELEASE = "806bbd0"


def export_first_release(folder):
    """Puts the package of release 0.1.0 into the folder, and returns the folder, for PYTHONPATH."""
    folder.mkdir(exist_ok=True)
    archive = ["git", "-C", Path(__file__).parents[2], "archive", FIRST_RELEASE, "airflow_ddl_provider"]
    subprocess.run(["tar", "-x", "-C", folder], input=subprocess.check_output(archive), check=True)
    return folder
