"""One QEMU process, and the ways into it. Needs no root."""

from __future__ import annotations

import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

from ..cluster import wait_for
from ..host import LabError

HOST = "guest"
_BOOT_SECONDS = 600


class Guest:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ssh_config = folder / "ssh_config"
        self._qemu: subprocess.Popen[bytes] | None = None

    def start(self, qemu: Path, disk: Path, *options: str) -> None:
        """Run the QEMU that is unpacked in `qemu`, until `down` or the end of the calling thread."""
        self.down()
        self.folder.mkdir(mode=0o700, parents=True)
        port = _free_port()
        libraries = [qemu / folder / "x86_64-linux-gnu" for folder in ("lib", "usr/lib")]
        loader = next(file for folder in libraries for file in folder.glob("ld-linux-x86-64.so.2"))
        argv = [
            *("setpriv", "--pdeathsig=KILL", str(loader), "--library-path", ":".join(map(str, libraries))),
            *(f"{qemu}/usr/bin/qemu-system-x86_64", "-L", f"{qemu}/usr/share/qemu", "-L", f"{qemu}/usr/share/seabios"),
            *(*_accelerators(), "-m", "1024", "-nodefaults", "-no-user-config", "-display", "none"),
            *("-drive", f"file={disk},format=raw,if=virtio", "-device", "virtio-rng-pci"),
            *("-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"),
            *("-device", "virtio-net-pci,netdev=net,romfile="),
            # The guest's sshd takes the machine's serial number as root's key, so the cached disk holds none.
            *("-smbios", f"type=1,serial={self._write_access_files(port)}"),
            *("-serial", "file:console.log", "-qmp", "stdio", *options),
        ]
        env = {**os.environ, "QEMU_MODULE_DIR": f"{libraries[1]}/qemu", "TMPDIR": str(self.folder)}
        with (self.folder / "qemu.log").open("w") as log:
            pipe = subprocess.PIPE
            self._qemu = subprocess.Popen(argv, cwd=self.folder, env=env, stdin=pipe, stdout=pipe, stderr=log)
        self._tell_qemu("qmp_capabilities")
        self.wait_for_boot()

    def down(self) -> None:
        if self._qemu:
            self._qemu.kill()
            self._qemu.communicate()
            self._qemu = None
        shutil.rmtree(self.folder, ignore_errors=True)

    def run(self, command: str, check: bool = True, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Run a shell command as root."""
        ssh = ["ssh", "-F", str(self.ssh_config), HOST, command]
        done = subprocess.run(ssh, input=stdin, capture_output=True, text=True)
        if check and done.returncode:
            raise LabError(f"`{command}` exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def console(self) -> str:
        """All that GRUB and the kernels have printed, since the start."""
        return (self.folder / "console.log").read_text(errors="replace")

    def boot_id(self) -> str:
        """Empty while the machine does not answer."""
        if self._running().poll() is not None:
            raise self._ended()
        return self.run("cat /proc/sys/kernel/random/boot_id", check=False).stdout.strip()

    def wait_for_boot(self, other_than: str = "") -> None:
        try:
            wait_for(lambda: self.boot_id() not in ("", other_than), "the machine to boot", _BOOT_SECONDS)
        except LabError as error:
            raise LabError(f"{error}\n{self.console()[-2000:]}") from None

    def reboot(self, wait: bool = True) -> None:
        before = self.boot_id()
        self.run("systemctl reboot", check=False)  # the connection may go first
        if wait:
            self.wait_for_boot(other_than=before)

    def reset(self) -> None:
        """As a power cycle does: what the guest has not written to its disk is lost."""
        self._tell_qemu("system_reset", until="RESET")
        self.wait_for_boot()

    def power_off(self) -> None:
        self.run("systemctl poweroff", check=False)
        wait_for(lambda: self._running().poll() is not None, "the machine to switch off", _BOOT_SECONDS)

    def _tell_qemu(self, command: str, until: str = "") -> None:
        qemu = self._running()
        assert qemu.stdin and qemu.stdout
        try:
            os.write(qemu.stdin.fileno(), json.dumps({"execute": command}).encode() + b"\n")
        except BrokenPipeError:
            raise self._ended() from None
        for reply in map(json.loads, qemu.stdout):
            if "error" in reply:
                raise LabError(f"QEMU refused {command}: {reply['error']}")
            # The guest's own reboots leave events too.
            ours = reply.get("event") == until and not reply["data"]["guest"]
            if ours or (not until and "return" in reply):
                return
        raise self._ended()

    def _running(self) -> subprocess.Popen[bytes]:
        if not self._qemu:
            raise LabError("The machine is not up.")
        return self._qemu

    def _ended(self) -> LabError:
        return LabError(f"QEMU has ended:\n{(self.folder / 'qemu.log').read_text()}")

    def _write_access_files(self, port: int) -> str:
        """Returns the public key."""
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", self.folder / "key"], check=True)
        self.ssh_config.write_text(
            f"HostName 127.0.0.1\nPort {port}\nUser root\nBatchMode yes\nIdentitiesOnly yes\nLogLevel ERROR\n"
            f'IdentityFile "{self.folder}/key"\nUserKnownHostsFile "{self.folder}/known_hosts"\n'
            "StrictHostKeyChecking accept-new\nKexAlgorithms curve25519-sha256\n"
            "ConnectTimeout 10\nServerAliveInterval 5\nServerAliveCountMax 6\n"
        )
        return (self.folder / "key.pub").read_text().strip()


def _accelerators() -> list[str]:
    """QEMU takes the first that opens. Without the CPU's help a KVM may open, as PVM does, and never boot the guest."""
    in_hardware = re.search(r"^flags\b.* (vmx|svm)\b", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return ["-accel", "kvm", "-accel", "tcg"] if in_hardware else ["-accel", "tcg"]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
