"""The demo's folder, which is also its AIRFLOW_HOME, and the environment that confines Airflow to it."""

from __future__ import annotations

import json
import os
import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from airflow_ddl_provider.model.errors import SetupError

_THE_USERS_OWN = ("AIRFLOW_", "_AIRFLOW_", "PYICEBERG_")
_NOT_IN_A_PATH = "#?%${}"
"""These characters have a special meaning in URLs and in Airflow's settings, where the folder's path is used."""


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.expanduser(folder)).resolve()
        self.shop = self.folder / "shop.db"
        self.scratch = self.folder / "scratch.db"
        self.log = self.folder / "airflow.log"
        self.dag_file = self.folder / "dags" / "shop.py"

    def create(self) -> None:
        if odd := [character for character in _NOT_IN_A_PATH if character in str(self.folder)]:
            raise SetupError(f"Airflow cannot work in {self.folder}, because of the {odd[0]}.", "Give --dir another.")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if any(self.folder.iterdir()):
                raise SetupError(f"{self.folder} is not empty.", "Give --dir a new or empty folder.")
            self.dag_file.parent.mkdir()
        except OSError as error:
            raise SetupError(f"{self.folder} cannot be used: {error.strerror}.", "Give --dir another.") from None
        shutil.copyfile(Path(__file__).with_name("shop_dag.py"), self.dag_file)
        # Tasks would call the API server on loopback through the user's proxy.
        for name in [name for name in os.environ if name.startswith(_THE_USERS_OWN) or name.upper().endswith("_PROXY")]:
            del os.environ[name]
        os.environ["AIRFLOW_HOME"] = str(self.folder)
        os.environ.update({f"AIRFLOW_CONN_{conn_id.upper()}": text for conn_id, text in self.connections().items()})
        configure({"core": {"load_examples": False}, "openlineage": {"disabled": True}})

    def connections(self) -> dict[str, str]:
        """Returns the demo's Airflow connections as JSON, by their ids."""
        lake = {
            "conn_type": "iceberg",
            "host": f"sqlite:///{self.folder / 'catalog.db'}",
            "extra": {"type": "sql", "warehouse": f"file://{self.folder / 'lake'}"},
        }
        files = {"demo_shop": self.shop, "demo_scratch": self.scratch}
        connections = {conn_id: {"conn_type": "sqlite", "host": str(path)} for conn_id, path in files.items()}
        return {conn_id: json.dumps(fields) for conn_id, fields in {**connections, "demo_lake": lake}.items()}

    def make_scratch(self) -> None:
        """Gives the scratch database the shop's present schema, and no rows."""
        with closing(sqlite3.connect(self.shop)) as shop, closing(sqlite3.connect(self.scratch)) as scratch:
            for (statement,) in shop.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL"):
                scratch.execute(statement)

    def sql(self, script: str) -> None:
        with closing(sqlite3.connect(self.shop, timeout=60)) as connection:
            connection.executescript(script)

    def load_dag_file(self) -> dict[str, Any]:
        """Runs the DAG file, and returns its variables."""
        return runpy.run_path(str(self.dag_file))


def configure(sections: dict[str, dict[str, object]]) -> None:
    """Sets options of Airflow, for this process and those that it starts."""
    for section, options in sections.items():
        os.environ.update({f"AIRFLOW__{section}__{name}".upper(): str(value) for name, value in options.items()})
