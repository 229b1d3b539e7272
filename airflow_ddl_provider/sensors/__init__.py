"""Sensors that wait for a subscription's tables."""

from airflow_ddl_provider.sensors.tables import CaughtUpSensor, SchemaDriftSensor, TableStateSensor

__all__ = ["CaughtUpSensor", "SchemaDriftSensor", "TableStateSensor"]
