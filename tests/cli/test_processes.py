"""The installed commands, as processes: under `airflow ddl`, on a terminal, and the demo."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.airflow_server import NO_KEEPALIVE, PATIENCE, wait_for
from tests.support.servers import free_port

pytestmark = pytest.mark.slow

AIRFLOW, AIRFLOW_DDL = (str(Path(sys.executable).with_name(name)) for name in ("airflow", "airflow-ddl"))


def run(*command, code=0, **environment):
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def on_terminal(*arguments, typed=""):
    """The exit code, and all that the terminal showed."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([AIRFLOW_DDL, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as p:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    return p.returncode, shown.decode()


def lives(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_both_spellings_find_connections_in_the_metadata_database(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "home"))
    roles = ("source", "target", "ledger")
    connections = {f"{shop.name}_{role}": getattr(shop, role).connection for role in roles}
    (tmp_path / "connections.json").write_text(json.dumps(connections))
    run(AIRFLOW, "db", "migrate")
    run(AIRFLOW, "connections", "import", str(tmp_path / "connections.json"))
    shop.sql("ALTER TABLE orders ADD COLUMN total INTEGER")
    with monkeypatch.context() as without:
        for conn_id in connections:
            without.delenv(f"AIRFLOW_CONN_{conn_id.upper()}")
        planned = run(AIRFLOW, "ddl", "plan", shop.name, "--json", "--exit-code", code=1)
        synced = run(AIRFLOW_DDL, "sync", shop.name, "--json", "--verbose")
    [statement] = json.loads(planned.stdout)[0]["statements"]
    assert planned.stderr == "" and statement in synced.stderr
    assert json.loads(synced.stdout)["changes"][0]["reshaped"]
    shop.assert_equal()


def test_a_terminal_gets_a_progress_bar_and_a_question(make_world):
    world = make_world(target="sqlite")
    world.sql("CREATE TABLE t AS SELECT i, md5(i::text) FROM generate_series(1, 5000) i")
    world.sql("ALTER TABLE t ADD PRIMARY KEY (i); ANALYZE t")
    world.configure(range_megabytes=0.1)
    world.hook.sync(run_loads=False)
    ranges = world.hook.status()[0].ranges
    code, shown = on_terminal("sync", world.name)
    assert code == 0 and "Loading public.t" in shown and f"{ranges}/{ranges}" in shown
    world.assert_equal()

    assert on_terminal("teardown", world.name, typed="\n")[0] == 3
    assert world.states()
    assert on_terminal("teardown", world.name, typed=" Yes\n")[0] == 0
    assert not world.states()


def test_the_demo_runs_the_dag_and_leaves_nothing_behind(tmp_path):
    home, temporary = tmp_path / "home", tmp_path / "tmp"
    home.mkdir()
    temporary.mkdir()
    own = {
        "AIRFLOW_HOME": str(home / "airflow"),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/own.db",
        "AIRFLOW__DDL_PROVIDER__MODE": "off",
    }
    done = run(AIRFLOW_DDL, "demo", HOME=str(home), TMPDIR=str(temporary), COLUMNS="120", **own)
    assert done.stderr == "" and len(done.stdout.splitlines()) < 80
    assert done.stdout.count("rows are equal") == 6
    assert "main.payments is awaiting_approval" in done.stdout
    assert "main.invoices: error. The policy forbids" in done.stdout
    assert re.search(r"shop\.customers +active +90 +id, email, full_name, fax\b", done.stdout)
    assert [*home.iterdir(), *temporary.iterdir()] == []


def test_the_demo_refuses_a_folder_that_is_in_use(tmp_path):
    (tmp_path / "shop.db").write_text("mine")
    assert "is not empty" in run(AIRFLOW_DDL, "demo", "--dir", str(tmp_path), code=1).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["a#b", "a?b", "a%20b"])
def test_the_demo_refuses_a_folder_that_airflow_would_take_for_another(tmp_path, name):
    assert f"because of the {name[1]}." in run(AIRFLOW_DDL, "demo", "--dir", str(tmp_path / name), code=1).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def dead_proxy():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        yield {"HTTP_PROXY": url, "http_proxy": url, "NO_PROXY": "", "no_proxy": ""}


def runs_scheduler(demo):
    with suppress(psutil.Error):
        return any("scheduler" in " ".join(child.cmdline()) for child in demo.children())


@pytest.mark.long
def test_the_served_demo_runs_tasks_on_loopback_and_ends_with_its_airflow(dead_proxy):
    port = free_port()
    command = [AIRFLOW_DDL, "demo", "--serve", "--port", str(port)]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | dead_proxy) as demo:
        try:
            wait_for(lambda: demo.poll() is not None or runs_scheduler(demo), "the scheduler")
            # The API server must be listening by now.
            socket.create_connection(("127.0.0.1", port)).close()
            printed = ""
            while "Ctrl-C" not in printed and (line := demo.stdout.readline()):
                printed += line
            url, password = re.search(r"Address +(\S+)/plugin/.*Password +(\w+)", printed, re.DOTALL).groups()
            with httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE, limits=NO_KEEPALIVE) as client:
                token = client.post("/auth/token", json={"username": "admin", "password": password}).json()
                client.headers["Authorization"] = f"Bearer {token['access_token']}"
                tasks = "/api/v2/dags/~/dagRuns/~/taskInstances?task_id=detect_drift&state=success"
                wait_for(lambda: client.get(tasks).json()["task_instances"], "a task of the sync DAG")
                page = client.get("/ddl/overview").text
            family, listening = demo.children(recursive=True), set()
            for process in family:
                with suppress(psutil.Error):
                    listening |= {tuple(c.laddr) for c in process.net_connections() if c.status == psutil.CONN_LISTEN}
            home = re.search(r"AIRFLOW_HOME=(\S+)", printed)[1]
            planned = run(AIRFLOW_DDL, "plan", "shop", AIRFLOW_HOME=home).stdout
            second = run(AIRFLOW_DDL, "demo", "--port", str(port), code=1)
        finally:
            demo.send_signal(signal.SIGINT)
    states = set(re.findall(r'"badge state \w+">(\w+)', page))
    assert states == {"active", "error", "refresh_required", "awaiting_approval", "suspended"}
    assert listening == {("127.0.0.1", port)}
    assert 'ADD COLUMN "method"' in planned
    assert "--port" in second.stderr
    assert demo.returncode == 0
    wait_for(lambda: not any(map(lives, family)), "the end of every process")
