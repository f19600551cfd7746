"""The body of an error that Envoy makes by itself. It suits both OpenAI's and Anthropic's clients."""

import json

from inferenceguard_filters.contract.errors import Code


def error_body(code: Code, status: int, message: str) -> str:
    kind = "invalid_request_error" if status < 500 else "server_error"
    error = {"message": f"{message} (InferenceGuard: {code})", "type": kind, "param": None, "code": code}
    return json.dumps({"type": "error", "error": error})
