"""Hash keys for worlds, and hashes worked out with the standard library."""

import hmac
import json

KEY = "pepper-é-0f3a9c"


def use_key(monkeypatch, key=KEY):
    """Defines the connection `pepper`."""
    monkeypatch.setenv("AIRFLOW_CONN_PEPPER", json.dumps({"conn_type": "generic", "password": key}))


def hashed(value, key=KEY):
    return None if value is None else hmac.new(key.encode(), str(value).encode(), "sha256").hexdigest()
