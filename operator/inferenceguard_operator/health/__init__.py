"""Finds the replica that has gone bad, takes it out of rotation, and brings it back. It knows no Kubernetes client."""

from inferenceguard_operator.health.events import Event, Restart
from inferenceguard_operator.health.monitor import Monitor
from inferenceguard_operator.health.view import View
from inferenceguard_operator.workloads.groups import Group

__all__ = ["Event", "Group", "Monitor", "Restart", "View"]
