"""The Replication page inside Airflow's UI."""
