"""Which requests do more than compute an answer, so that running one twice could send two mails."""

from inferenceguard_filters.contract.jsontext import Json, as_objects, as_text

APIS = ("responses", "messages")
"""In every other, the caller runs the tools itself."""
_CALLERS_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch", "computer", "bash_", "text_editor_")
_READING_TOOLS = ("web_search", "file_search", "tool_search")
"""Both hold the starts of tools' types. An engine may run a tool of any other type itself, and it may act."""
_ENGINE_STATE = ("background", "conversation", "mcp_servers", "container")


def has_side_effects(api: str, body: Json) -> bool:
    if api not in APIS:
        return False
    kinds = (as_text(tool.get("type")) or "custom" for tool in as_objects(body.get("tools")))
    is_harmless = (kind.startswith(_CALLERS_TOOLS + _READING_TOOLS) for kind in kinds)
    return any(map(body.get, _ENGINE_STATE)) or not all(is_harmless)
