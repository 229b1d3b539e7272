"""Airflow's own test logins know no rights on single DAGs. These do."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class SecretiveAuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **arguments):
        if details and details.id == "secret_sync" and user.get_name() != "admin":
            return False
        return super().is_authorized_dag(user=user, details=details, **arguments)
