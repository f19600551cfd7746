"""Finds the replica that has gone bad, takes it out of rotation, and brings it back. It knows no Kubernetes client."""

from inferenceguard_operator.health.groups import Group, PodRef, groups_of
from inferenceguard_operator.health.monitor import Monitor, View
from inferenceguard_operator.health.records import Event, Restart

__all__ = ["Event", "Group", "Monitor", "PodRef", "Restart", "View", "groups_of"]
