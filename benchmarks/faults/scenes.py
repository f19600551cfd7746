"""The faults. Each runs under load for about `seconds`, and leaves the stage as it found it."""

import time

from psutil import Process
from stage import Stage

from rigs.processes import free_port

CHANGES_PER_SECOND = 10
_SPECS = (
    {"responses": {"watch": "FirstOutput"}},
    {"responses": {"retries": 2}, "budget": {"maxOutputTokens": 4000}},
    {"failurePolicy": "FailClosed", "backend": {"extraPaths": ["/tokenize"]}},
    {"model": {"names": ["demo", "adapter"], "contextLength": 16384}},
)


def processor_killed(stage: Stage, seconds: float) -> None:
    with stage.without("processor", Process.kill):
        time.sleep(seconds / 2)
    stage.until_judging()


def processor_paused(stage: Stage, seconds: float) -> None:
    process = stage.program("processor")
    process.suspend()
    try:
        time.sleep(max(seconds, 5))  # Longer than Envoy's timeouts for it.
    finally:
        process.resume()
    stage.until_judging()


def processor_replaced(stage: Stage, seconds: float) -> None:
    with stage.without("processor", Process.terminate):
        pass
    stage.until_judging()
    time.sleep(seconds / 2)


def operator_and_api_server_gone(stage: Stage, seconds: float) -> None:
    with stage.without("operator", Process.kill):
        with stage.without("kube-apiserver", Process.kill):
            time.sleep(seconds)
        stage.until_api_answers()
    stage.configure(_SPECS[0])
    stage.configure()


def replica_resetting(stage: Stage, seconds: float) -> None:
    _misbehave(stage, "reset", seconds)


def replica_hanging(stage: Stage, seconds: float) -> None:
    stage.configure({"responses": {"firstOutputTimeout": "3s", "timeout": "3s", "retries": 2}})
    _misbehave(stage, "hang", seconds)
    stage.configure()


def replica_dying_in_mid_stream(stage: Stage, seconds: float) -> None:
    """The guard resumes. The replica stays in rotation, so that it keeps breaking streams."""
    stage.configure({"model": {"engine": "vLLM"}, "responses": {"resume": True}, "health": {"action": "Report"}})
    time.sleep(3)  # A request that arrived before the change, and is still being counted, would not be resumed.
    _misbehave(stage, "die", seconds)
    stage.configure()


def replica_flapping(stage: Stage, seconds: float) -> None:
    for _ in range(round(seconds)):
        _misbehave(stage, "empty", 0.3)
        for listed in (False, True):
            stage.list_replica(0, listed)
            time.sleep(0.3)


def slow_and_vanishing_clients(_: Stage, seconds: float) -> None:
    time.sleep(seconds)


def hub_unreachable(stage: Stage, seconds: float) -> None:
    stage.configure({"model": {"tokenizer": "example/model"}}, counting="TokenizerFailed")
    time.sleep(seconds)
    stage.configure()


def config_changes(stage: Stage, seconds: float) -> None:
    """Each is acknowledged by Envoy and the processor before the next is made."""
    for number in range(round(seconds * CHANGES_PER_SECOND) - 1):
        stage.configure(_SPECS[number % len(_SPECS)])
    stage.configure()


def cut_off_hub(stage: Stage) -> None:
    with stage.without(
        "processor", Process.terminate, HF_HUB_OFFLINE="0", HF_ENDPOINT=f"http://127.0.0.1:{free_port()}"
    ):
        pass
    stage.until_judging()


def _misbehave(stage: Stage, mode: str, seconds: float) -> None:
    stage.replica(0, mode)
    time.sleep(seconds)
    stage.replica(0, "healthy")


WITH_A_PROCESSOR = (
    config_changes,
    operator_and_api_server_gone,
    replica_resetting,
    replica_hanging,
    replica_dying_in_mid_stream,
    replica_flapping,
    slow_and_vanishing_clients,
    hub_unreachable,
)
WITHOUT_A_PROCESSOR = (processor_killed, processor_paused, processor_replaced)
WITH_RUDE_CLIENTS = (slow_and_vanishing_clients, replica_dying_in_mid_stream)
SOAK = ((config_changes, 1), (replica_resetting, 15), (replica_flapping, 15), (slow_and_vanishing_clients, 30))
