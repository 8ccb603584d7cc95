"""Build stand-ins as deb files, and publish them as the node's only apt sources."""

from __future__ import annotations

import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Iterable

from .standin import REPOSITORY, StandIn, write_files

OTHERS = REPOSITORY.with_name("other-repositories")
NVIDIA, UBUNTU = "Origin: NVIDIA\nLabel: NVIDIA CUDA", "Origin: Ubuntu\nLabel: Ubuntu\nSuite: noble-updates"
_ENVIRONMENT = {**os.environ, "DEBIAN_FRONTEND": "noninteractive", "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}


def apt_get(*arguments: str) -> None:
    options = ["-qq", "--yes", "--allow-downgrades", "--allow-change-held-packages", "-o", "Dpkg::Use-Pty=0"]
    subprocess.run(["apt-get", *options, *arguments], env=_ENVIRONMENT, check=True)


def add(packages: Iterable[StandIn], repository: str = "", release: str = "") -> None:
    """To the main repository, or to a further one of that name. `release` is the head of its Release file."""
    folder = OTHERS / repository if repository else REPOSITORY
    folder.mkdir(parents=True, exist_ok=True)
    if release:
        (folder / "head").write_text(f"{release}\n")
    for package in packages:
        _build(package, folder)
    publish()


def publish() -> None:
    """Index the deb files that are in the repositories now."""
    folders = [REPOSITORY, *sorted(OTHERS.glob("*"))]
    for folder in folders:
        index = "\n".join(deb.with_suffix(".stanza").read_text() for deb in sorted(folder.glob("*.deb"))).encode()
        (folder / "Packages").write_bytes(index)
        head = (folder / "head").read_text() if (folder / "head").exists() else ""
        sums = f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n"
        (folder / "Release").write_text(f"{head}Date: Mon, 01 Jan 2024 00:00:00 UTC\n{sums}")
    for source in Path("/etc/apt/sources.list.d").glob("*"):
        source.unlink()
    Path("/etc/apt/sources.list").write_text("".join(f"deb [trusted=yes] file:{folder} ./\n" for folder in folders))
    shutil.rmtree("/var/lib/apt/lists", ignore_errors=True)
    apt_get("update")


@functools.lru_cache(maxsize=None)
def _architecture() -> str:
    return subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()


def _build(package: StandIn, repository: Path) -> None:
    fields = {
        "Package": package.name,
        "Version": package.version,
        "Architecture": _architecture(),
        "Maintainer": package.maintainer,
        "Installed-Size": "4",
        "Depends": ", ".join(package.depends),
        "Provides": ", ".join(filter(None, (package.replaces, package.provides))),
        "Conflicts": package.conflicts or package.replaces,
        "Replaces": package.replaces,
        "Description": "stand-in",
    }
    control = "".join(f"{name}: {value}\n" for name, value in fields.items() if value)
    control_files = {
        "/DEBIAN/control": control,
        "/DEBIAN/conffiles": "".join(f"{path}\n" for path in package.files if path.startswith("/etc/")),
        "/DEBIAN/postinst": package.after_install and f"#!/bin/sh -e\n{package.after_install}\n",
        "/DEBIAN/prerm": package.before_removal and f"#!/bin/sh -e\n{package.before_removal}\n",
        "/DEBIAN/postrm": package.after_removal
        and f'#!/bin/sh -e\n[ "$1" = remove ] || exit 0\n{package.after_removal}\n',
    }
    deb = repository / f"{package.name}_{package.version}_{_architecture()}.deb"
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        write_files(root, {**package.files, **{path: text for path, text in control_files.items() if text}})
        subprocess.run(["dpkg-deb", "-Znone", "--build", root, deb], check=True, stdout=subprocess.DEVNULL)
    content = deb.read_bytes()
    deb.with_suffix(".stanza").write_text(
        f"{control}Filename: ./{deb.name}\nSize: {len(content)}\nSHA256: {hashlib.sha256(content).hexdigest()}\n"
    )
