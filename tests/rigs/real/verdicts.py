"""Holds what a caller saw against what its scene expects."""

import json


def assert_as_expected(scene, seen):
    """A fault must reach the caller as an HTTP error or an error event. A cut connection does not say why."""
    story = f"{scene.id}: status {seen.status}, ending in {seen.body[-400:]}"
    if not scene.codes:
        assert (seen.status, seen.cut, _failure(seen)) == (200, False, None), story
    elif seen.status == 200:
        assert any(code in (_failure(seen) or "") for code in scene.codes), story
    else:
        assert seen.code in scene.codes, story


def _failure(seen):
    """The first event that an SDK would raise on, as text."""
    for line in seen.body.splitlines():
        data = line.removeprefix(b"data:").strip()
        if data == b"[DONE]":
            break
        if data.startswith(b"{") and data.endswith(b"}"):
            event = json.loads(data)
            if event.get("error") or event.get("type") in ("error", "response.failed"):
                return data.decode()
    return None
