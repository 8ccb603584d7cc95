"""Build and cache the nodes' root filesystem: Debian, a site's packages if wanted, and the stand-in driver on top.

Runs as root, in mount and PID namespaces of its own.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from .host import SOURCE, SYSTEM_PATH, LabError

CACHE = Path("/var/cache/gpufleet-lab")
BYTECODE = CACHE / "bytecode"  # of Ansible's modules, for all hosts of all labs
CLEAN_ENVIRONMENT = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", "PYTHONPATH": "/opt/lab", "HOME": "/root"}
_PACKAGES = (SOURCE / "rootfs-packages.txt").read_text().split()
_NO_LONGER_REQUIRED = {"forky": ["mount"]}  # earlier releases have them unasked


def layers(suite: str, site: bool = False) -> list[Path]:
    """Top layer first, as overlayfs wants them."""
    below = [CACHE / f"{suite}-{_digest(' '.join(_packages(suite)).encode())}"]
    if site:
        below.insert(0, CACHE / f"site-{below[0].name}-{_digest((SOURCE / 'site/install.sh').read_bytes())}")
    sources = sorted(path for path in (SOURCE / "packages").rglob("*") if path.is_file() and path.suffix != ".pyc")
    recipe = b"".join([os.uname().release.encode(), *(path.read_bytes() for path in sources)])
    return [CACHE / f"driver-{below[0].name}-{_digest(recipe)}", *below]


def build(suite: str, site: bool) -> None:
    driver, *below = layers(suite, site)
    debian = below[-1]
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for leftover in CACHE.glob("partial-*"):
            shutil.rmtree(leftover)
        if not debian.exists():
            print(f"Building a Debian {suite} root filesystem in {CACHE}. This happens once.", flush=True)
            with _scratch() as scratch:
                _bootstrap(suite, scratch).rename(debian)
        if site and not below[0].exists():
            print(f"Adding slurmdbd and MariaDB for {suite}. This happens once.", flush=True)
            with _new_layer(below[0], [debian]) as root:
                # It downloads, so it needs today's way to the mirror.
                (root / "etc/resolv.conf").unlink(missing_ok=True)
                shutil.copy("/etc/resolv.conf", root / "etc")
                (root / "etc/apt/apt.conf.d/99host").write_text("\n".join(_hosts_apt_settings()))
                proxies = {name: value for name, value in os.environ.items() if name.endswith("_proxy")}
                run_in(root, ["bash", "/opt/lab/lab/site/install.sh"], proxies)
        if not driver.exists():
            with _new_layer(driver, below) as root:
                run_in(root, ["python3", "-m", "lab.packages", "provision"])


@contextlib.contextmanager
def _new_layer(layer: Path, lower: Sequence[Path]) -> Iterator[Path]:
    with _scratch() as scratch:
        with changing(lower, scratch) as root:
            yield root
            shutil.rmtree(root / "opt/lab/lab")
        (scratch / "upper").rename(layer)


def mount_overlay(lower: Sequence[Path], folder: Path) -> Path:
    """Mount `lower` at folder/root, with changes going to folder/upper."""
    for name in ("upper", "work", "root"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    options = f"lowerdir={':'.join(map(str, lower))},upperdir={folder}/upper,workdir={folder}/work"
    subprocess.run(["mount", "-t", "overlay", "overlay", "-o", options, folder / "root"], check=True)
    return folder / "root"


@contextlib.contextmanager
def changing(lower: Sequence[Path], folder: Path) -> Iterator[Path]:
    """A root to run commands in, with the lab's source in it. What changes stays in folder/upper."""
    root = mount_overlay(lower, folder)
    try:
        subprocess.run(["mount", "-t", "proc", "proc", root / "proc"], check=True)
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", root / "dev"], check=True)
        devices = [f"/dev/{name}" for name in ("null", "zero", "random", "urandom")]
        subprocess.run(["cp", "-a", *devices, root / "dev"], check=True)
        shutil.copytree(SOURCE, root / "opt/lab/lab", ignore=shutil.ignore_patterns("__pycache__"))
        subprocess.run(["chmod", "-R", "u=rwX,go=rX", root / "opt/lab"], check=True)
        yield root
    finally:
        subprocess.run(["umount", "-R", root], check=True)


def run_in(root: Path, argv: list[str], env: Mapping[str, str] = {}) -> None:
    _quietly(["chroot", str(root), *argv], {**CLEAN_ENVIRONMENT, **env})


def _packages(suite: str) -> list[str]:
    return [*_PACKAGES, *_NO_LONGER_REQUIRED.get(suite, [])]


def _bootstrap(suite: str, scratch: Path) -> Path:
    root = scratch / "root"
    include = f"--include={','.join(_packages(suite))}"
    if shutil.which("apt-get"):
        tools = _unpack_from_the_hosts_archive(["mmdebstrap", "debian-archive-keyring"], scratch)
        options = ["--variant=apt", "--mode=root", f"--keyring={tools}/usr/share/keyrings", include]
        options += ["--dpkgopt=force-unsafe-io", *(f"--aptopt={line}" for line in _hosts_apt_settings())]
        _quietly([f"{tools}/usr/bin/mmdebstrap", *options, suite, str(root)])
    elif shutil.which("debootstrap"):
        _quietly(["debootstrap", "--variant=minbase", include, suite, str(root)])
    else:
        raise LabError("The lab needs `debootstrap` to build its root filesystem. Install the package of that name.")
    return root


def _hosts_apt_settings() -> list[str]:
    """A machine whose mirror is a snapshot has told its own apt to accept old indexes. The lab does as it does."""
    if not shutil.which("apt-config"):
        return []
    return subprocess.check_output(["apt-config", "dump", "Acquire::Check-Valid-Until"], text=True).splitlines()


def _unpack_from_the_hosts_archive(packages: list[str], scratch: Path) -> Path:
    """Fetch tools without installing them, so that the host's own packages stay as they are."""
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ["env", "-C", str(scratch), "apt-get", f"-oDir::State::lists={scratch}/lists", f"-oDir::Cache={scratch}"]
    # One dead third-party source fails the update, yet does no harm; a real lack shows in the download.
    subprocess.run([*apt, "update"], capture_output=True)
    _quietly([*apt, "download", *packages])
    for package in scratch.glob("*.deb"):
        _quietly(["dpkg-deb", "-x", str(package), str(scratch / "tools")])
    return scratch / "tools"


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="partial-") as folder:
        os.chmod(folder, 0o755)  # apt downloads as an ordinary user
        yield Path(folder)


def _quietly(argv: list[str], env: dict[str, str] | None = None) -> None:
    done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        raise LabError(f"{' '.join(argv)} failed:\n{done.stdout.decode(errors='replace')[-3000:]}")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:10]


if __name__ == "__main__":
    os.umask(0o022)
    os.environ["PATH"] = SYSTEM_PATH
    try:
        build(sys.argv[1], site="site" in sys.argv[2:])
    except LabError as error:
        sys.exit(str(error))
