"""Parse as much YAML as CDI files use, since nodes have no PyYAML. Every scalar stays a string.

An anchor is dropped, and an alias stays its own name.
"""

from __future__ import annotations

import re
from typing import Any

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^']|'')*'"""
_CODE = re.compile(rf"""(?:(?<![^\s\[{{,:])(?:{_QUOTED})|(?<=\S)#|[^#])*""")
_KEY = re.compile(rf"""({_QUOTED}|[^\s"'\[{{].*?):(?:\s+|$)""")
_FLOW_TOKEN = re.compile(rf"""\s*({_QUOTED}|[\[\]{{}},:]|(?:[^\[\]{{}},:]|:(?![\s\[\]{{}},]|$))+)""")
_ANCHOR = re.compile(r"^&\S+\s*")
_CLOSING = {"[": "]", "{": "}"}


class YamlError(ValueError):
    pass


def parse(text: str) -> Any:
    lines = []
    for line in text.splitlines():
        code = _code(line)
        if code.strip() and code not in ("---", "..."):
            lines.append((len(code) - len(code.lstrip(" ")), code.strip()))
    lines.reverse()  # a stack
    try:
        value = _block(lines) if lines else None
    except RecursionError:
        raise YamlError("it is nested too deeply") from None
    if lines:
        raise YamlError(f"{lines[-1][1][:60]!r} is out of place")
    return value


def has_comments(text: str) -> bool:
    return any(_code(line) != line.rstrip() for line in text.splitlines())


def _code(line: str) -> str:
    match = _CODE.match(line) if "#" in line else None
    return (match[0] if match else line).rstrip()


def _is_item(text: str) -> bool:
    return text == "-" or text.startswith("- ")


def _block(lines: list[tuple[int, str]], parent: int = -1) -> Any:
    indent, first = lines[-1]
    if _is_item(first):
        items = []
        while lines and lines[-1][0] == indent and _is_item(lines[-1][1]):
            line = lines.pop()[1]
            rest = line[1:].lstrip()
            if _ANCHOR.sub("", rest):
                lines.append((indent + len(line) - len(rest), _ANCHOR.sub("", rest)))
            items.append(_block(lines, indent) if lines and lines[-1][0] > indent else None)
        return items
    if not _KEY.match(first):
        return _inline(lines.pop()[1], lines, parent)
    mapping = {}
    while lines and lines[-1][0] == indent:
        key = _KEY.match(lines[-1][1])
        if not key or _is_item(lines[-1][1]):
            break
        rest = _ANCHOR.sub("", lines.pop()[1][key.end() :])
        nested = lines and (lines[-1][0] > indent or (lines[-1][0] == indent and _is_item(lines[-1][1])))
        mapping[_scalar(key[1])] = _inline(rest, lines, indent) if rest else _block(lines, indent) if nested else None
    return mapping


def _inline(first: str, lines: list[tuple[int, str]], parent: int) -> Any:
    """A value that begins on one line, and goes on wherever the next are deeper than its parent."""
    parts = [first]
    while lines and (lines[-1][0] > parent or (first[0] in _CLOSING and lines[-1][1][0] in "]}")):
        if first[0] not in "[{\"'|>" and _KEY.match(lines[-1][1]):
            raise YamlError(f"{lines[-1][1][:60]!r} is out of place")
        parts.append(lines.pop()[1])
    text = " ".join(parts[1:] if re.fullmatch(r"[|>][-+]?", first) else parts)
    if first[0] not in _CLOSING:
        return _scalar(text)
    tokens = [token.strip() for token in reversed(_FLOW_TOKEN.findall(text))]
    try:
        value = _flow(tokens)
    except IndexError:
        raise YamlError(f"{text[:60]!r} is not closed") from None
    if tokens:
        raise YamlError(f"{tokens[-1][:60]!r} is out of place")
    return value


def _flow(tokens: list[str]) -> Any:
    token = tokens.pop()
    if token not in _CLOSING:
        return _scalar(token)
    items, mapping = [], {}
    while tokens[-1] != _CLOSING[token]:
        items.append(_flow(tokens))
        if tokens[-1] == ":":
            tokens.pop()
            mapping[str(items[-1])] = _flow(tokens)
        if tokens[-1] == ",":
            tokens.pop()
    tokens.pop()
    return items if token == "[" else mapping


def _scalar(text: str) -> str:
    text = text.strip()
    if not text.startswith(("'", '"')):
        return text
    if not re.fullmatch(_QUOTED, text):
        raise YamlError(f"{text[:60]!r} is not closed")
    return text[1:-1].replace("''", "'") if text[0] == "'" else re.sub(r"\\(.)", r"\1", text[1:-1])
