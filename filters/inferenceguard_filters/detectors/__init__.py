"""One pure detector per kind of failure. A new check is one module, listed here."""

from inferenceguard_filters.detectors import (
    degenerate_output,
    empty_response,
    engine_error,
    incomplete_response,
    invalid_embedding,
    invalid_json,
    invalid_tool_call,
    malformed_response,
    prompt_truncated,
    reasoning_exhausted,
    stalled,
    token_loop,
)

# When several match, the first names the fault, so causes come before their symptoms.
DETECTORS = (
    engine_error.DETECTOR,
    invalid_embedding.DETECTOR,
    token_loop.DETECTOR,
    incomplete_response.DETECTOR,
    empty_response.DETECTOR,
    invalid_tool_call.DETECTOR,
    malformed_response.DETECTOR,
    invalid_json.DETECTOR,
    degenerate_output.DETECTOR,
    reasoning_exhausted.DETECTOR,
    prompt_truncated.DETECTOR,
    stalled.DETECTOR,
)
DEFAULT_CHECKS = {detector.code: detector.default for detector in DETECTORS}
WITH_SLIPS = tuple(module.DETECTOR.code for module in (invalid_json, invalid_tool_call, prompt_truncated))
"""The checks that enforce more when a guard names them than they do by default. See `base.Slip`."""
