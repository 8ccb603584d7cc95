"""Parse a CDI file, which tells container runtimes what a GPU needs, and work out how nvidia-ctk made it."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from typing import Any

from .. import small_yaml

DRIVER_LIBRARY = re.compile(r"/lib(?:cuda|nvidia-ml)\.so\.([0-9]{3,4}(?:\.[0-9]+){1,2})$")
_HOOK_PROGRAMS = ("nvidia-ctk", "nvidia-cdi-hook")
_STRATEGIES = {"index": r"\d+(:\d+)?", "type-index": r"gpu\d+|mig\d+:\d+", "uuid": r"(GPU|MIG)-[\w/-]+"}
# Whatever else a file holds, somebody has added.
_GENERATED_KEYS = {
    *("cdiVersion", "kind", "devices", "name", "containerEdits"),
    *("env", "deviceNodes", "hooks", "mounts", "additionalGids"),
}
_GENERATED_MOUNT = re.compile(r".*(nvidia|/nv-|/libnv|/libcuda).*|.*\.so\.\d{3}\.[\d.]+")
_GENERATED_NODE = re.compile(r"/dev/(nvidia|dri/).*")
_GENERATED_VARIABLE = re.compile(r"NVIDIA_VISIBLE_DEVICES=void|NVIDIA_CTK_\w+=.*")


@dataclass
class Spec:
    kind: str
    devices: list[str] = field(default_factory=list)
    mounts: list[tuple[str, str]] = field(default_factory=list)  # the path on the host, and in the container
    nodes: list[tuple[str, str, int]] = field(default_factory=list)  # the same, and the major number or 0
    hooks: list[tuple[str, list[str]]] = field(default_factory=list)  # the program and its arguments
    variables: list[str] = field(default_factory=list)
    hook_variables: list[str] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)
    commented: bool = False


def parse_spec(text: str) -> Spec:
    """Raises ValueError for what is no CDI file."""
    try:
        is_json = re.match(r'\s*\{\s*"', text)
        top = json.loads(text) if is_json else small_yaml.parse(text)
        spec = Spec(_text(top["kind"]), keys=set(top), commented=not is_json and small_yaml.has_comments(text))
        devices = _entries(top, "devices")
        spec.devices = [_text(device["name"]) for device in devices]
        for holder in (top, *devices):
            edits = holder.get("containerEdits") or {}
            spec.keys.update(holder)
            if not _is_alias(edits):
                _add_edits(spec, edits)
    except KeyError as error:
        raise ValueError(f"{error} is missing") from error
    except (TypeError, AttributeError, RecursionError) as error:
        raise ValueError("it is not laid out as a CDI file") from error
    return spec


def _is_alias(value: Any) -> bool:
    """What it stands for is read where that is defined."""
    return isinstance(value, str) and value.startswith("*")


def _entries(parent: dict[str, Any], key: str) -> list[Any]:
    value = parent.get(key) or []
    return [] if _is_alias(value) else [entry for entry in value if not _is_alias(entry)]


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise TypeError
    return value


def _add_edits(spec: Spec, edits: dict[str, Any]) -> None:
    spec.keys.update(edits)
    spec.variables += map(str, _entries(edits, "env"))
    for mount in _entries(edits, "mounts"):
        spec.mounts.append((_text(mount["hostPath"]), _text(mount["containerPath"])))
    for node in _entries(edits, "deviceNodes"):
        major = str(node.get("major"))
        path = _text(node["path"])
        spec.nodes.append((_text(node.get("hostPath") or path), path, int(major) if major.isdecimal() else 0))
    for hook in _entries(edits, "hooks"):
        spec.hooks.append((_text(hook["path"]), [str(word) for word in _entries(hook, "args")]))
        spec.hook_variables += map(str, _entries(hook, "env"))


def hook_names(spec: Spec) -> list[str]:
    return sorted({name for _program, words in spec.hooks for name in [w for w in words[1:] if w != "hook"][:1]})


def generate_options(spec: Spec) -> list[str] | None:
    """The options of `nvidia-ctk cdi generate` that show in a file. None if it is not, or no longer, all its work."""
    libraries = [mount for mount in spec.mounts if DRIVER_LIBRARY.search(mount[0])]
    if not libraries or not spec.devices or not _is_generated(spec):
        return None
    vendor, _slash, device_class = spec.kind.partition("/")
    programs = [program for program, _words in spec.hooks if os.path.dirname(program) != "/usr/bin"]
    ldconfig = [
        value for _path, words in spec.hooks for flag, value in zip(words, words[1:]) if flag == "--ldconfig-path"
    ]
    driver_root = _root(*libraries[0])
    dev_root = _root(*spec.nodes[0][:2]) if spec.nodes else driver_root
    # Only what differs from the default is named, since old releases lack most options.
    given = {
        "vendor": vendor != "nvidia.com" and vendor,
        "class": device_class != "gpu" and device_class,
        "mode": spec.devices == ["all"] and "management",
        "driver-root": driver_root,
        "dev-root": dev_root != driver_root and (dev_root or "/"),
        "nvidia-ctk-path": programs and programs[0],
        "ldconfig-path": ldconfig and ldconfig[0],
        "disable-hook": not spec.hooks and "all",
        "no-all-device": "all" not in spec.devices and "true",
    }
    strategies = [name for name, form in _STRATEGIES.items() if any(re.fullmatch(form, n) for n in spec.devices)]
    options = [f"--{name}={value}" for name, value in given.items() if value]
    return options + [f"--device-name-strategy={name}" for name in strategies]


def _root(on_host: str, in_container: str) -> str:
    return on_host[: -len(in_container)] if on_host.endswith(in_container) else ""


def _is_generated(spec: Spec) -> bool:
    """nvidia-ctk does not sign its files, but each has its hooks or its variable."""
    return (
        bool(spec.hooks or spec.variables)
        and not spec.commented
        and spec.keys <= _GENERATED_KEYS
        and all(re.fullmatch("|".join(("all", *_STRATEGIES.values())), name) for name in spec.devices)
        and all(os.path.basename(program) in _HOOK_PROGRAMS for program, _words in spec.hooks)
        and all(_GENERATED_MOUNT.fullmatch(inside) for _on_host, inside in spec.mounts)
        and all(_GENERATED_NODE.fullmatch(inside) for _on_host, inside, _major in spec.nodes)
        and all(_GENERATED_VARIABLE.fullmatch(variable) for variable in spec.variables)
    )
