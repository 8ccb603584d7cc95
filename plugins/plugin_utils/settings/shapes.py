"""Text, lists and mappings. From `-e name=value`, an INI file or a form, each of them arrives as one string."""

from __future__ import annotations

import re
import shlex
from typing import Any, Mapping

import yaml

# The shell's `[ -e file ]` and `[[ ... ]]` are no lists, and neither is the host range `[01-04]gpu`.
_LIST = re.compile(r"""\[(?![\s\[])(?![0-9,-]+\].)|\[\s+(\]|(["'])((?!\2).)*\2\s*(,|\]$))""", re.S)


def unwrapped(value: object) -> object:
    """Without what Ansible leaves in a rendered value: `omit`, and before ansible-core 2.19 a vault's secret."""
    if type(value).__name__ == "_OmitType" or (isinstance(value, str) and value.startswith("__omit_place_holder__")):
        return None
    return str(value) if hasattr(value, "__ENCRYPTED__") else value


def as_text(value: object) -> str:
    """YAML makes 83 of 0123, true of `on` and a mapping of `a: b`, and what was typed is then lost."""
    value = unwrapped(value)
    if not isinstance(value, str):
        raise ValueError(f"it takes text, and YAML has read this as {_kind(value)}: {value}. Put it in quotes.")
    return value.strip()


def as_list(value: object) -> list[str] | None:
    """None for text that is not written as a list, since each setting has its own way to split that."""
    if isinstance(value, str):
        if not _LIST.match(value.strip()):
            return None
        value = _flow(value, "a list", '["one", "two"]')
    if isinstance(value, (list, tuple)):
        return [text for item in value for text in (as_list(item) or [] if _is_list(item) else [as_text(item)])]
    return [as_text(value)]


def as_words(value: object) -> list[str]:
    """For names, which have neither spaces nor commas."""
    entries = as_list(value)
    return [word for entry in ([str(value)] if entries is None else entries) for word in re.findall(r"[^\s,]+", entry)]


def as_mapping(value: object) -> dict[str, Any]:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = _flow(value, "a mapping", '{"name": "value"}')
    elif isinstance(value, str):
        pairs = [word.partition("=") for word in split_as_shell(value)]
        if all(name and sign for name, sign, _text in pairs):
            value = {name: text for name, _sign, text in pairs}
    if not isinstance(value, Mapping):
        raise ValueError(f'{value!r} is not a mapping like {{"name": "value"}}.')
    return {as_text(name): item for name, item in value.items()}


def split_as_shell(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise ValueError(f"{text!r} cannot be split into words: {str(error).lower()}.") from error


def _flow(text: str, kind: str, example: str) -> object:
    try:
        return yaml.load(str(text), yaml.BaseLoader)  # every value stays text
    except (yaml.YAMLError, RecursionError):
        raise ValueError(f"{text} begins like {kind}, but is none. Write it as {example}.") from None


def _is_list(value: object) -> bool:
    return isinstance(value, (list, tuple))


def _kind(value: object) -> str:
    kinds = ((bool, "true or false"), ((int, float), "a number"), (Mapping, "a mapping"), ((list, tuple), "a list"))
    return next((name for kind, name in kinds if isinstance(value, kind)), "nothing" if value is None else "a date")
