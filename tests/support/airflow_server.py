"""A real Airflow on loopback: API server, scheduler, DAG processor and triggerer.

with AirflowServer(folder, environment={"AIRFLOW_CONN_SHOP": "..."}) as airflow:
    airflow.add_dags("shop.py", text, "shop_sync")
    assert airflow.run("shop_sync").state == "success"

It inherits this process's environment as it is at the start, so the connections and the ledger of a World that was
made before are there too. `airflow.add_connection` adds one later.
"""

import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx
import psutil

from tests.support.servers import Servers, free_port

PATIENCE = 400
"""Seconds. Only a failing test waits this long."""
NO_KEEPALIVE = httpx.Limits(max_keepalive_connections=0)
"""A connection that is kept alive races with the server's closing it."""


def wait_for(condition, what, explain=str):
    """Gives the first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited in vain for {what}\n{explain()}")
        time.sleep(0.3)
    return value


class AirflowServer(ExitStack):
    """`url` has no final slash. `passwords` has the logins "admin" and "viewer"; `api` is the admin's REST client."""

    def __init__(self, folder, environment=None, base_path="", triggerer=True):
        super().__init__()
        self.home = Path(folder) / "airflow"
        self.dags = self.home / "dags"
        self.dags.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}{base_path}"
        self.passwords = {"admin": secrets.token_hex(8), "viewer": secrets.token_hex(8)}
        (self.home / "simple_auth_manager_passwords.json.generated").write_text(json.dumps(self.passwords))
        self.environment = self._environment() | (environment or {})
        self._components = [["api-server"], ["scheduler", "--skip-serve-logs"], ["dag-processor"]]
        self._components += [["triggerer", "--skip-serve-logs"]] if triggerer else []
        self._processes = {}

    def _environment(self):
        settings = {
            "core": {
                "load_examples": False,
                "parallelism": 4,
                "execution_api_server_url": f"{self.url}/execution/",
                "simple_auth_manager_users": "admin:admin,viewer:viewer",
                "dagbag_import_timeout": PATIENCE,
                "task_success_overtime": PATIENCE,
            },
            "api": {"host": "127.0.0.1", "port": self.port, "base_url": self.url, "workers": 1},
            "api_auth": {"jwt_secret": secrets.token_hex(32)},
            # A task's supervisor often lingers for one heartbeat interval after the task has ended.
            "workers": {"execution_api_timeout": 60, "min_heartbeat_interval": 1},
            "scheduler": {"scheduler_idle_sleep_time": 0.3},
            # New files are seen at once, and parsed only when they have changed.
            "dag_processor": {
                "refresh_interval": 2,
                "bundle_refresh_check_interval": 1,
                "min_file_process_interval": 3600,
                "stale_dag_threshold": 7200,
                "dag_file_processor_timeout": PATIENCE,
            },
        }
        return os.environ | {
            "AIRFLOW_HOME": str(self.home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "PYTHONUNBUFFERED": "1",
            "NO_PROXY": "127.0.0.1",
            **{
                f"AIRFLOW__{section}__{name}".upper(): str(value)
                for section, options in settings.items()
                for name, value in options.items()
            },
        }

    def __enter__(self):
        with ExitStack() as stack:
            # On SQLite the API server can block its event loop on a lock that another of its requests holds.
            self.database = server = stack.enter_context(Servers()).postgres
            self.environment["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = (
                f"postgresql+psycopg://postgres:{server.password}@{server.host}:{server.port}/postgres"
            )
            stack.callback(self._stop)
            self.command("db", "migrate")
            for arguments in self._components:
                with (self.home / f"{arguments[0]}.log").open("ab") as log:
                    self._processes[arguments[0]] = subprocess.Popen(
                        [sys.executable, "-m", "airflow", *arguments],
                        env=self.environment,
                        cwd=self.home,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                    )
            wait_for(self._is_up, "Airflow to start", self._log_tails)
            self.api = stack.enter_context(self.client("admin"))
            self.push(stack.pop_all())
        return self

    def _is_up(self):
        if ended := [name for name, process in self._processes.items() if process.poll() is not None]:
            raise RuntimeError(f"{', '.join(ended)} ended:\n{self._log_tails()}")
        try:
            health = httpx.get(f"{self.url}/api/v2/monitor/health", timeout=30, trust_env=False).json()
        except httpx.TransportError:
            return False
        return health["scheduler"]["status"] == "healthy"

    def _log_tails(self):
        return "\n".join(f"--- {path.name}\n{path.read_text()[-3000:]}" for path in self.home.glob("*.log"))

    def _stop(self):
        for process in self._processes.values():
            if process.poll() is None:
                parent = psutil.Process(process.pid)
                # Stopped, it cannot replace the children that are killed.
                parent.suspend()
                for member in [*parent.children(recursive=True), parent]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()

    def command(self, *arguments):
        """Runs `airflow ...` in this installation, and gives its output."""
        command = [sys.executable, "-m", "airflow", *arguments]
        done = subprocess.run(command, env=self.environment, cwd=self.home, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"airflow {' '.join(arguments)} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        return done.stdout

    def client(self, user=None):
        """An httpx client whose paths start at `url`. With no user it is anonymous."""
        headers = {}
        if user:
            login = {"username": user, "password": self.passwords[user]}
            answer = httpx.post(f"{self.url}/auth/token", json=login, timeout=PATIENCE, trust_env=False)
            headers["Authorization"] = f"Bearer {answer.raise_for_status().json()['access_token']}"
        return httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE, limits=NO_KEEPALIVE, trust_env=False)

    def call(self, method, path, body=None, **query):
        """A call of the REST API as the admin. `path` is what follows /api/v2."""
        answer = self.api.request(method, f"/api/v2{path}", json=body, params=query)
        if answer.is_error:
            raise AssertionError(f"{method} {path}: {answer.status_code} {answer.text}")
        return answer.json() if answer.content else None

    def add_connection(self, conn_id, connection):
        """`connection` is such as `world.source.connection`."""
        extra = json.dumps(connection.get("extra", {}))
        self.call("POST", "/connections", connection | {"connection_id": conn_id, "extra": extra})

    def add_dags(self, file_name, text, *dag_ids):
        """Writes a DAG file, and waits until Airflow has these DAGs."""
        draft = self.home / "draft"
        draft.write_text(text)
        draft.replace(self.dags / file_name)
        self.wait_for_dags(*dag_ids)

    def wait_for_dags(self, *dag_ids):
        def parsed():
            if errors := self.call("GET", "/importErrors")["import_errors"]:
                raise AssertionError("\n".join(error["stack_trace"] for error in errors))
            return all(self.api.get(f"/api/v2/dags/{dag_id}").is_success for dag_id in dag_ids)

        wait_for(parsed, f"the DAGs {dag_ids}", self._log_tails)

    def pause(self, dag_id, paused=True):
        self.call("PATCH", f"/dags/{dag_id}", {"is_paused": paused})

    def trigger(self, dag_id, conf=None):
        """Unpauses the DAG and starts a run."""
        self.pause(dag_id, False)
        started = self.call("POST", f"/dags/{dag_id}/dagRuns", {"logical_date": None, "conf": conf or {}})
        return Run(self, dag_id, started["dag_run_id"])

    def run(self, dag_id, conf=None):
        """Starts a run and waits for its end."""
        return self.trigger(dag_id, conf).wait()

    def runs(self, dag_id):
        """Oldest first."""
        found = self.call("GET", f"/dags/{dag_id}/dagRuns", order_by="id", limit=100)["dag_runs"]
        return [Run(self, dag_id, run["dag_run_id"]) for run in found]


@dataclass(frozen=True)
class Run:
    server: AirflowServer
    dag_id: str
    run_id: str

    def call(self, method, path="", body=None, **query):
        run = f"/dags/{self.dag_id}/dagRuns/{quote(self.run_id, safe='')}"
        return self.server.call(method, run + path, body, **query)

    @property
    def state(self):
        return self.call("GET")["state"]

    def wait(self):
        wait_for(lambda: self.state in ("success", "failed"), f"the end of a run of {self.dag_id}", self.describe)
        for task in self._instances():
            self._wait_for_process(task)
        return self

    def wait_for_task(self, task_id, *states):
        """For states in which the task does not run."""

        def reached():
            return [task for task in self._instances() if task["task_id"] == task_id and task["state"] in states]

        self._wait_for_process(wait_for(reached, f"{task_id} to be {states}", self.describe)[0])

    def _wait_for_process(self, task):
        """A task's process outlives its state: until the scheduler hears of its end, callbacks and logs may be due.

        And Airflow 3.3's LocalExecutor fails a deferred task that is resumed before then, for a "state mismatch".
        """
        if task["pid"] is None:
            return
        key = (
            f"for task instance TaskInstanceKey(dag_id={self.dag_id!r}, task_id={task['task_id']!r}, "
            f"run_id={self.run_id!r}, try_number={task['try_number']}, map_index={task['map_index']})"
        )
        ended = re.compile(f"Received executor event with state (success|failed) {re.escape(key)}")
        log = self.server.home / "scheduler.log"
        wait_for(lambda: ended.search(log.read_text(errors="replace")), f"the executor's event {key}", self.describe)

    def _instances(self):
        return self.call("GET", "/taskInstances", limit=100)["task_instances"]

    def tasks(self):
        """States by task id. A mapped task is there as "load_range.0", "load_range.1" and so on."""
        found = self._instances()
        return {t["task_id"] + (f".{t['map_index']}" if t["map_index"] >= 0 else ""): t["state"] for t in found}

    def log(self, task_id):
        """The messages and errors of all the task's tries."""
        folder = self.server.home / "logs" / f"dag_id={self.dag_id}" / f"run_id={self.run_id}" / f"task_id={task_id}"
        lines = []
        for path in sorted(folder.rglob("*.log")):
            for entry in map(json.loads, path.read_text().splitlines()):
                lines.append(str(entry.get("event")))
                lines += [f"{error['exc_type']}: {error['exc_value']}" for error in entry.get("error_detail") or ()]
        return "\n".join(lines)

    def describe(self):
        tasks = self.tasks()
        failed = {name.partition(".")[0] for name, state in tasks.items() if state in ("failed", "up_for_retry")}
        return "\n".join([str(tasks), *(f"--- {name}\n{self.log(name)[-3000:]}" for name in sorted(failed))])
