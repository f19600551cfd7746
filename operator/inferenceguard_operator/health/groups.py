from inferenceguard_operator.workloads.groups import PodRef

__all__ = ["PodRef"]
