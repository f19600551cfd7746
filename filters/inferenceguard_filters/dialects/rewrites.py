"""Which path an engine gets from another gateway. That gateway rewrites the path only after our filter has seen it."""

import re
from collections.abc import Mapping

from inferenceguard_filters.dialects import bare_path, for_path, paths

NO_ANSWER_TO_JUDGE = f"{paths.OTHER_WORK}|{paths.UTILITIES}|{paths.CANCEL}"

_IN_NO_DIALECT = re.compile(f"{paths.UNJUDGED_WRITES}|{paths.CANCEL}")
_MAX_PREFIX_SEGMENTS = 16


def engine_path(path: str, rewrites: Mapping[str, str]) -> str:
    """`rewrites` holds the prefixes that the gateway is known to replace. The longest that matches is applied.

    Other rewrites cannot be seen, such as those of an Envoy configured by hand. They nearly always remove a prefix, so
    the result is the longest end of the path that is an engine's route, or the whole path if none is.
    """
    path = bare_path(path)
    prefix = max((one for one in rewrites if f"{path}/".startswith(f"{one}/")), key=len, default=None)
    if prefix is not None:
        path = rewrites[prefix] + path.removeprefix(prefix) or "/"
    starts = [slash.start() for slash in re.finditer("/(?=.)", path)][: _MAX_PREFIX_SEGMENTS + 1]
    ends = (path[start:] for start in starts)
    return next((end for end in ends if for_path(end) or _IN_NO_DIALECT.fullmatch(end)), path)
