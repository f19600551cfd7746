"""Kinds of workload."""

from inferenceguard_operator.discovery import engine_settings, limit_setting

__all__ = ["engine_settings", "limit_setting"]
