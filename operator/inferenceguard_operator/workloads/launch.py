"""The commands that a container runs, as far as its spec shows them.

What cannot be known from the spec (a Secret, a command's output) keeps its `$`, and such a value is never reported.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile

from inferenceguard_filters.contract.jsontext import Json, as_list, as_objects, as_text

MAX_EXPANDED_CHARACTERS = 1 << 20
"""For all of a container's variables together: each can refer to the one before it many times."""
MAX_SHELL_DEPTH = 3

_UNKNOWN = "$?"
_SHELLS = {"sh", "bash", "dash", "ash", "zsh"}
_KUBERNETES_REFERENCE = re.compile(r"\$\$|\$\(([\w.-]+)\)")
_SHELL_REFERENCE = re.compile(
    r"""\\.|'[^']*'|(?P<quoted>"(?:\\.|[^"\\])*+")|\$(?P<name>\w+)|\$\{(?P<braced>\w+)(?::?[-=](?P<default>[^}$]*))?}"""
)
_WORD = r"""(?:\$\([^()]*+\)|'[^']*+'|"(?:\\.|[^"\\])*+"|\\.|[^\s;&|()<>'"\\])++"""
_SHELL_TOKEN = re.compile(rf"#[^\n]*|\d?[<>]++&?[ \t]*+(?:{_WORD})?|(?P<end>[;&|()\n])|(?P<word>{_WORD})", re.DOTALL)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_FLAG = re.compile(r"--?[A-Za-z]")


@dataclass(frozen=True)
class Setting:
    name: str
    """The flag or variable."""
    values: tuple[str, ...]
    """Empty for a switch, and for a value that the spec does not show."""

    @property
    def text(self) -> str | None:
        return self.values[0] if self.values else None


@dataclass(frozen=True)
class Launch:
    words: tuple[str, ...]
    env: Mapping[str, str]

    def setting(self, *names: str) -> Setting | None:
        """The last of these flags, else the first of these variables. `--context-l[ength]` may be abbreviated."""
        for index in reversed(range(len(self.words))):
            flag, equals, value = self.words[index].partition("=")
            if known := next((name for name in names if _spells(flag, name)), None):
                rest = takewhile(lambda word: not _FLAG.match(word), self.words[index + 1 :])
                return _setting(re.sub(r"[][]", "", known), (value,) if equals else tuple(rest))
        return next((_setting(name, (self.env[name],)) for name in names if self.env.get(name)), None)

    def text(self, *names: str) -> str | None:
        found = self.setting(*names)
        return found.text if found else None

    @property
    def positional(self) -> str | None:
        return _setting("", self.words[:1]).text if self.words and not _FLAG.match(self.words[0]) else None

    @property
    def may_hide_flags(self) -> bool:
        """A word such as `$EXTRA_ARGS` stands where a flag could."""
        pairs = zip(("", *self.words), self.words, strict=False)
        return any(word.startswith("$") and ("=" in before or not _FLAG.match(before)) for before, word in pairs)


def _spells(flag: str, name: str) -> bool:
    flag, (shortest, _, rest) = flag.replace("_", "-"), name.replace("_", "-").rstrip("]").partition("[")
    return flag.startswith("-") and flag.startswith(shortest) and (shortest + rest).startswith(flag)


def _setting(name: str, values: tuple[str, ...]) -> Setting:
    return Setting(name, () if any("$" in value for value in values) else tuple(filter(None, values)))


def launches(container: Json) -> list[Launch]:
    """One for a plain command. For `sh -c`, one for each command of the script."""
    variables = _Variables(complete=not container.get("envFrom"))
    for entry in as_objects(container.get("env")):
        value = _UNKNOWN if entry.get("valueFrom") else variables.in_kubernetes(as_text(entry.get("value")))
        variables.values[as_text(entry.get("name"))] = value
    words = as_list(container.get("command")) + as_list(container.get("args"))
    return list(_unwrap([variables.in_kubernetes(str(word)) for word in words], variables, MAX_SHELL_DEPTH))


class _Variables:
    def __init__(self, complete: bool) -> None:
        self.values: dict[str, str] = {}
        self._complete = complete
        self._assigned: set[str] = set()
        self._room = MAX_EXPANDED_CHARACTERS

    def assign(self, name: str, value: str) -> None:
        # Two values usually sit in two branches of an `if`, and either may be the one.
        self.values[name] = _UNKNOWN if name in self._assigned and self.values[name] != value else value
        self._assigned.add(name)

    def in_kubernetes(self, text: str) -> str:
        return _KUBERNETES_REFERENCE.sub(lambda found: self._value(found[1], found[0]) if found[1] else "$", text)

    def in_shell(self, word: str) -> str:
        return _SHELL_REFERENCE.sub(self._shell_value, word)

    def _shell_value(self, found: re.Match[str]) -> str:
        if quoted := found["quoted"]:
            return "'".join(map(self.in_shell, quoted[1:-1].split("'"))).join('""')
        if not (name := found["name"] or found["braced"]):
            return found[0]
        if found["default"] is not None and self._complete and not self.values.get(name):
            return found["default"]
        return self._value(name, found[0])

    def _value(self, name: str, otherwise: str) -> str:
        value = self.values.get(name, otherwise)
        self._room -= len(value)
        return value if self._room >= 0 else _UNKNOWN


def _unwrap(words: list[str], variables: _Variables, depth: int) -> Iterator[Launch]:
    script = _script(words) if depth else None
    if script is None:
        yield Launch(tuple(words), variables.values)
        return
    for command in _commands(script, variables):
        yield from _unwrap(command, variables, depth - 1)


def _script(words: list[str]) -> str | None:
    shell = next((index for index, word in enumerate(words) if word.rpartition("/")[2] in _SHELLS), len(words))
    for index in range(shell + 1, len(words) - 1):
        if re.fullmatch(r"-[a-z]{0,5}c[a-z]{0,5}", words[index]):
            return next((word for word in words[index + 1 :] if not word.startswith("-")), None)
    return None


def _commands(script: str, variables: _Variables) -> Iterator[list[str]]:
    command: list[str] = []
    for token in _SHELL_TOKEN.finditer(script.replace("\\\n", "") + "\n"):
        if token["end"] and command:
            yield command
            command = []
        elif token["word"]:
            words = _unquoted(variables.in_shell(token["word"]))
            if set(command[:4]) <= {"export", "env", "exec", "then", "else"} and _ASSIGNMENT.match(token["word"]):
                name, _, value = " ".join(words).partition("=")
                variables.assign(name, value)
            else:
                command += words


def _unquoted(word: str) -> list[str]:
    try:
        return shlex.split(word)
    except ValueError:
        return [_UNKNOWN]
