"""PID 1 of the lab. It owns the bridge and the hosts' disks, boots each host and boots it again when it reboots.

Everything lives in its namespaces, which have no route out, so its end removes the lab.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import Iterable

from . import rootfs
from .host import SOURCE

RUN = Path("/run/lab")
_POWERED_OFF_SECONDS = 1.0


def shell(command: str) -> None:
    subprocess.run(["sh", "-ec", command], check=True)


def remove_cgroups(tops: Iterable[Path]) -> None:
    deadline = time.monotonic() + 30
    for top in tops:
        while top.exists() and time.monotonic() < deadline:
            try:
                for folder, _folders, _files in os.walk(top, topdown=False):
                    os.rmdir(folder)
            except OSError:  # the last processes are still dying
                time.sleep(0.1)


class Host:
    def __init__(
        self, name: str, address: str, layers: list[Path], shared: Path, cgroups: list[Path], lent: list[str]
    ) -> None:
        self.name, self.address, self.layers, self.shared = name, address, layers, shared
        self.lent = lent
        self.cgroups = [top / name for top in cgroups]  # version 2, then perhaps version 1's for devices
        self._running: subprocess.Popen[bytes] | None = None
        self.folder = RUN / name

    def plug_in(self) -> None:
        link = "v" + self.address.rpartition(".")[2]
        shell(
            f"""ip netns add {self.name}
            ip link add {link} type veth peer name eth0 netns {self.name}
            ip link set {link} master br0 up
            ip -n {self.name} address add {self.address}/24 dev eth0
            ip -n {self.name} link set eth0 up
            ip -n {self.name} link set lo up"""
        )

    def fresh_disk(self) -> None:
        if self.folder.exists():
            shell(f"umount {self.folder}/root {self.folder}")
        # A file system of its own, so that one host's disk can be full.
        shell(f"mkdir -p {self.folder}; mount -t tmpfs -o mode=755 tmpfs {self.folder}")
        root = rootfs.mount_overlay(self.layers, self.folder)
        (root / "etc/hostname").write_text(f"{self.name}\n")
        (root / "etc/machine-id").write_text(f"{uuid.uuid4().hex}\n")

    def keep_running(self) -> None:
        switches = self.shared / "faults" / self.name
        self.fresh_disk()
        while True:
            for cgroup in self.cgroups:
                cgroup.mkdir(parents=True, exist_ok=True)
            (self.folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
            enter = "".join(f"echo $$ >{cgroup}/cgroup.procs; " for cgroup in self.cgroups)
            enter += f'exec nsenter --net=/run/netns/{self.name} "$@"'
            isolate = ["unshare", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork", "--kill-child"]
            boot = ["bash", str(SOURCE / "boot.sh"), self.name, str(self.shared), *self.lent]
            env = {**os.environ, **_device_cgroup(self.cgroups)}
            self._running = subprocess.Popen(["sh", "-ec", enter, "sh", *isolate, *boot], env=env)
            self._running.wait()
            remove_cgroups(self.cgroups)
            time.sleep(_POWERED_OFF_SECONDS)
            while (switches / "no_boot").exists() or (self.shared / "off" / self.name).exists():
                time.sleep(0.2)
            if (switches / "diskless").exists():
                self.fresh_disk()

    def cut_power(self) -> None:
        running, self._running = self._running, None
        if running:
            with (self.shared / "power_cuts").open("a") as cuts:  # for the observer
                cuts.write(f"{self.name} {time.time()}\n")
            running.kill()  # unshare, which takes the host's PID 1 with it


def _device_cgroup(cgroups: list[Path]) -> dict[str, str]:
    return {"LAB_DEVICE_CGROUP": str(cgroups[1])} if cgroups[1:] else {}


def act_as_bmc(off: Path, hosts: dict[str, Host]) -> None:
    while True:
        for name in hosts.keys() & os.listdir(off):
            hosts[name].cut_power()
        time.sleep(0.3)


def serve(listener: socket.socket, hosts: dict[str, Host]) -> None:
    """Give each caller a connection to a host's sshd, made from inside the lab's network. `halt` ends the lab."""
    while True:
        caller, _address = listener.accept()
        with caller, contextlib.suppress(OSError, KeyError):
            caller.settimeout(5)
            request = caller.recv(256).decode()
            if request == "halt":
                return
            with socket.create_connection((hosts[request].address, 22), timeout=2) as connection:
                connection.setblocking(True)
                socket.send_fds(caller, [b"."], [connection.fileno()])


def main(folder: Path) -> None:
    if os.getpid() != 1:
        sys.exit("the hub must be PID 1 of a new namespace")
    os.umask(0o022)
    os.chdir(folder)
    spec = json.loads(Path("lab.json").read_text())
    addresses = {name: f"10.77.0.{10 + index}" for index, name in enumerate(spec["hosts"])}
    # A tmpfs over /run keeps `ip netns` and the disks off the host.
    shell("mount -t tmpfs tmpfs /run; ip link set lo up; ip link add br0 type bridge")
    shell("ip address add 10.77.0.1/24 dev br0; ip link set br0 up")
    rootfs.BYTECODE.mkdir(mode=0o700, exist_ok=True)
    shell(f"mkdir -p {RUN}/bytecode; mount --bind {rootfs.BYTECODE} {RUN}/bytecode")
    layers = [Path(layer) for layer in spec["layers"]]
    cgroups = [Path(cgroup) for cgroup in spec["cgroups"]]
    with rootfs.changing(layers, RUN / "site") as root:
        (root / "etc/hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{address} {name}\n" for name, address in addresses.items())
        )
        shutil.copy("key.pub", root / "etc/ssh/lab_authorized_keys")
        shutil.copy("host_key", root / "etc/ssh/lab_host_key")
        for script in ["configure.sh", "site/configure.sh"] if spec["site"] else ["configure.sh"]:
            argv = ["bash", f"/opt/lab/lab/{script}", ",".join(spec["gpu_nodes"]), *spec["slurm_conf"]]
            rootfs.run_in(root, argv, _device_cgroup(cgroups))
    layers.insert(0, RUN / "site/upper")
    hosts = {
        name: Host(name, address, layers, folder / "shared", cgroups, spec["lent"])
        for name, address in addresses.items()
    }
    for host in hosts.values():
        host.plug_in()
        threading.Thread(target=host.keep_running, daemon=True).start()
    threading.Thread(target=act_as_bmc, args=(folder / "shared/off", hosts), daemon=True).start()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("hub.sock")
        os.chown("hub.sock", folder.stat().st_uid, -1)
        listener.listen(256)
        serve(listener, hosts)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
