"""Build stand-ins as rpm files, and publish them as the node's only dnf repository."""

from __future__ import annotations

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Iterable

from .standin import MACHINE, REPOSITORY, StandIn, write_files


def dnf(*arguments: str) -> None:
    subprocess.run(["dnf", "--quiet", "--assumeyes", *arguments], check=True)


def pose_as_el(major: int) -> None:
    Path("/etc/os-release").unlink()
    settings = {
        "/etc/os-release": (
            f'NAME="Rocky Linux"\nID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="{major}.0"\n'
            f'PLATFORM_ID="platform:el{major}"\n'
        ),
        "/etc/rpm/macros": "%_dbpath /var/lib/rpm\n",  # Debian's rpm keeps it in the caller's home
        "/etc/dnf/plugins/local.conf": "[main]\nenabled = 0\n",  # EL ships this plugin apart
        "/etc/dnf/vars/releasever": f"{major}\n",
        "/etc/dnf/plugins/versionlock.conf": "[main]\nenabled = 1\nlocklist = /etc/dnf/plugins/versionlock.list\n",
        "/etc/dnf/plugins/versionlock.list": "",
        "/etc/yum.repos.d/cuda.repo": f"[cuda]\nname=cuda\nbaseurl=file://{REPOSITORY}\ngpgcheck=0\nmetadata_expire=0\n",
    }
    write_files(Path("/"), {**settings})


def add(packages: Iterable[StandIn]) -> None:
    """One run of rpmbuild makes them all, so their names must differ."""
    REPOSITORY.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        root, spec = Path(folder, "root"), Path(folder, "stand-ins.spec")
        text = "Name: stand-ins\nVersion: 1\nRelease: 1\nSummary: stand-in\nLicense: none\n%description\n"
        for package in packages:
            write_files(root, package.files)
            text += _subpackage(package)
        root.mkdir(exist_ok=True)
        spec.write_text(text)
        macros = {
            "_topdir": folder,
            "_rpmdir": REPOSITORY,
            "_rpmfilename": "%%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm",
            "_build_id_links": "none",
        }
        defines = [f"--define={name} {value}" for name, value in macros.items()]
        subprocess.run(["rpmbuild", "-bb", "--quiet", f"--buildroot={root}", *defines, spec], check=True)


def add_streams(streams: dict[str, list[StandIn]]) -> None:
    documents = [
        {
            "document": "modulemd",
            "version": 2,
            "data": {
                "name": "nvidia-driver",
                "stream": stream,
                "version": 1,
                "context": "c0ffee42",
                "arch": MACHINE,
                "summary": "stand-in",
                "description": "stand-in",
                "license": {"module": ["MIT"]},
                "artifacts": {"rpms": [f"{p.name}-{':'.join(_epoch_and_rest(p))}.{MACHINE}" for p in packages]},
            },
        }
        for stream, packages in streams.items()
    ]
    (REPOSITORY / "modules.yaml").write_text("".join(f"---\n{json.dumps(document)}\n...\n" for document in documents))


def publish() -> None:
    subprocess.run(["createrepo_c", "--quiet", "--no-database", REPOSITORY], check=True)


def _epoch_and_rest(package: StandIn) -> tuple[str, str]:
    epoch, _, rest = package.version.rpartition(":")
    return epoch or "0", rest


def _subpackage(package: StandIn) -> str:
    epoch, rest = _epoch_and_rest(package)
    version, release = rest.split("-")
    tags = {
        "Epoch": epoch.lstrip("0"),
        "Version": version,
        "Release": release,
        "Summary": "stand-in",
        "AutoReqProv": "no",
        "Requires": ", ".join(package.depends),
        "Provides": package.provides,
        "Conflicts": package.conflicts,
        "Obsoletes": package.replaces,
    }
    scripts = {
        "post": package.after_install,
        "preun": package.before_removal,
        "postun": package.after_removal,
        "posttrans": package.after_transaction,
    }
    sections = {
        "package": "\n".join(f"{tag}: {value}" for tag, value in tags.items() if value),
        "description": "stand-in",
        "files": "\n".join(package.files),
        **{name: script for name, script in scripts.items() if script},
    }
    return "".join(f"%{section} -n {package.name}\n{body}\n" for section, body in sections.items())
