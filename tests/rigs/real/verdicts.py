"""Holds what a caller saw against what its scene expects."""

import json

from rigs.real.scenes import CUT, ENGINES_OWN_500


def assert_as_expected(scene, seen):
    story = f"{scene.id}: status {seen.status}, ending in {seen.body[-400:]}"
    if not scene.codes:
        assert (seen.status, seen.cut, _failure(seen)) == (200, False, None), story
    elif scene.codes == (CUT,):
        assert seen.cut, story
    elif scene.codes == (ENGINES_OWN_500,):
        assert (seen.status, seen.code, "error" in seen.json) == (500, None, True), story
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
