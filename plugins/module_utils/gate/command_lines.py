"""What a shell command line needs, as far as that can be told without running it."""

from __future__ import annotations

import os
import re
import shlex
from typing import Iterator, NamedTuple

_TOKEN = re.compile(r"""&&|\|\||[;|\n]|(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|&(?!&)|[^\s'"\\;|&])+""", re.S)
_SEPARATORS = ("&&", ";", "|", "\n")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_EXPANDED = re.compile(r"[$`*?~<>(){}&!#]|.\[")
_KEYWORDS = ("if", "for", "while", "until", "case", "select", "function", "time", "coproc", "[[")
_CHANGE_THE_PATH = ("source", ".", "export", "eval", "module", "ml", "conda", "spack")
_RUN_THEIR_ARGUMENT = re.compile(r"(ba|da|z)?sh|python[0-9.]*|perl|source|\.|exec|env|nice|nohup|sudo|timeout")


class Need(NamedTuple):
    name: str
    is_program: bool  # or else a file, such as a script for an interpreter


def needs(line: str) -> Iterator[Need]:
    """It ends where the rest may or may not run, and leaves out what an earlier command may test for or make."""
    folder, same_path = "/", True
    earlier: list[str] = []
    for command in _commands(line):
        same_path = same_path and not any(word.startswith("PATH=") for word in command)
        words = _without_assignments(command)
        if not words:
            continue
        program, *arguments = words
        if _EXPANDED.search(program) or program in _KEYWORDS:
            return
        found = [Need(program, True)] if same_path or "/" in program else []
        if _RUN_THEIR_ARGUMENT.fullmatch(os.path.basename(program)):
            rest = [word for word in _without_assignments(arguments) if not re.fullmatch(r"[0-9.]+[smhd]?", word)]
            found += [Need(word, False) for word in rest[:1] if "/" in word and not word.startswith("-")]
        moves = program in ("cd", "pushd")
        if moves and (len(arguments) != 1 or arguments[0] == "-" or _EXPANDED.search(arguments[0])):
            return
        if moves:
            found.append(Need(os.path.join(folder, arguments[0]), False))
        for name, is_program in found:
            if not _EXPANDED.search(name) and not any(f"{name}/".startswith(f"{word}/") for word in earlier if word):
                yield Need(os.path.normpath(os.path.join(folder, name)) if "/" in name else name, is_program)
        same_path = same_path and program not in _CHANGE_THE_PATH
        if moves:
            folder = os.path.join(folder, arguments[0])
        else:
            earlier += arguments


def _commands(line: str) -> Iterator[list[str]]:
    words: list[str] = []
    for token in _TOKEN.findall(line.replace("\\\n", "")):
        if token == "||" or token.startswith("#") or re.search(r"[(`]|<<", token):
            break
        if token in _SEPARATORS:
            yield words
            words = []
        else:
            words.append("".join(shlex.split(token)))
    yield words


def _without_assignments(words: list[str]) -> list[str]:
    return next((words[at:] for at, word in enumerate(words) if not _ASSIGNMENT.match(word)), [])
