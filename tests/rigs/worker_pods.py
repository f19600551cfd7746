"""What a kubelet or the node controller writes in the status of a Pod whose container is named `engine`."""


def status(state="running", restarts=0, ready=True, containers_ready=None, name="engine"):
    """vLLM's ranks exit with status 0."""
    states = {
        "running": {"running": {}},
        "exited": {"terminated": {"exitCode": 0, "reason": "Completed"}},
        "waiting": {"waiting": {"reason": "CrashLoopBackOff" if restarts else "ContainerCreating"}},
    }
    is_ready = ready and state == "running"
    container = {"name": name, "image": name, "imageID": "", "ready": is_ready, "restartCount": restarts}
    conditions = {"Ready": is_ready, "ContainersReady": containers_ready or is_ready}
    return {
        "phase": "Running",
        "conditions": [{"type": kind, "status": str(is_met)} for kind, is_met in conditions.items()],
        "containerStatuses": [container | {"state": states[state]}],
    }


RUNNING, EXITED, RESTARTED = status(), status("exited"), status(restarts=1)
NOT_READY = status(ready=False)
NODE_LOST = status(ready=False, containers_ready=True)
