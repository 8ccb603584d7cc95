"""Start, reach and remove a lab."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Iterator, Sequence, TypeVar

from . import cuda, rootfs
from .connect import ask_hub
from .host import CHECKOUT, SOURCE, LabError, as_root, cgroup_root, device_cgroup_root, require_support

LABS = CHECKOUT / ".lab"
CONTROLLER = "ctl"
CPU_NODE = "somacpu001"  # only a site has it
MAX_NODES = 200
OLD_DRIVER, NEW_DRIVER = "570.124.04", "580.105.08"
T = TypeVar("T")


def wait_for(condition: Callable[[], T], what: str, seconds: float = 120) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {seconds:.0f} s for {what}")
        time.sleep(0.2)
    return result


class Lab:
    def __init__(self, name: str, reuse_modules: bool = False) -> None:
        self._callbacks = {"ANSIBLE_CALLBACK_PLUGINS": str(SOURCE / "callback_plugins")} if reuse_modules else {}
        self.folder = LABS / name
        self.shared = self.folder / "shared"
        self.inventory = self.folder / "inventory.yml"
        self.ssh_config = self.folder / "ssh_config"
        self.checkout = CHECKOUT  # whose playbooks are run
        self.launcher: Sequence[str] = ()  # a command to run them under
        self._id = f"gpufleet-lab-{hashlib.sha256(bytes(self.folder)).hexdigest()[:10]}"

    def up(
        self,
        nodes: int = 2,
        suite: str = "bookworm",
        slurm_conf: Sequence[str] = (),
        owner: int = 0,
        on_cuda: bool = False,
        site: bool = False,
    ) -> list[str]:
        """Start afresh, and return the GPU nodes' names. The lab ends by itself when the process `owner` does."""
        if not 1 <= nodes <= MAX_NODES:
            raise LabError(f"a lab has 1 to {MAX_NODES} nodes")
        require_support()
        self.down()
        layers = rootfs.layers(suite, site)
        if not all(layer.exists() for layer in layers):
            isolate = "unshare --mount --pid --fork --kill-child --mount-proc"
            _as_root("lab.rootfs", suite, "site" if site else "plain", prefix=isolate)
        names = [f"somagpu{number:03}" for number in range(95, 95 + nodes)]
        self._write_access_files(names, on_cuda, site)
        in_slurm = [*names, CPU_NODE] if site else names
        spec = {"hosts": [CONTROLLER, *in_slurm], "gpu_nodes": names, "slurm_conf": list(slurm_conf), "site": site}
        spec |= {"owner": owner, "layers": list(map(str, layers)), "cgroups": self._cgroups(with_devices=site)}
        spec["lent"] = cuda.lend(self.folder / "cuda") if on_cuda else []
        (self.folder / "lab.json").write_text(json.dumps(spec))
        _as_root("lab.keeper", "keep", str(self.folder))
        try:
            wait_for(lambda: not self.is_up() or self._idle_nodes() >= len(in_slurm), "the nodes to join Slurm")
            if not self.is_up():
                raise LabError(f"the lab did not start:\n{(self.folder / 'hub.log').read_text()}")
        except BaseException:
            self.down()
            raise
        return names

    def down(self) -> None:
        if self.is_up():
            wait_for(lambda: not self.is_up() or (self.folder / "hub.sock").exists(), "the lab to finish starting")
            with contextlib.suppress(ConnectionError):  # it is ending already, with its owner
                ask_hub(str(self.folder), "halt")
            wait_for(lambda: not self.is_up(), "the lab to end")
        cgroups = self._cgroups(with_devices=True)
        if self.folder.exists() or any(map(os.path.exists, cgroups)):
            _as_root("lab.keeper", "sweep", str(self.folder), *cgroups)

    def is_up(self) -> bool:
        try:
            with (self.folder / "lab.json").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def is_site(self) -> bool:
        return bool(json.loads((self.folder / "lab.json").read_text())["site"])

    def job_options(self, gpus: int = 0) -> list[str]:
        """What a user's job must have to be accepted under all rules, besides a time limit."""
        options, gres = (["--account=ml", "--comment=lab"], "gpu:h100") if self.is_site() else ([], "gpu")
        return [*options, f"--gres={gres}:{gpus}"] if gpus else options

    def ssh(self, host: str) -> list[str]:
        return ["ssh", "-F", str(self.ssh_config), host]

    def run(self, host: str, command: str, check: bool = True, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Run a shell command as root."""
        done = subprocess.run([*self.ssh(host), command], input=stdin, capture_output=True, text=True)
        if check and done.returncode:
            raise LabError(f"{host}: `{command}` exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def submit(self, script: str, *options: str) -> str:
        """Submit a user's job, and return its id. Its output goes to `shared`/<id>.out."""
        sbatch = ["sbatch", "--parsable", "--chdir=/tmp", "--output=/srv/lab/%j.out", *self.job_options()]
        sbatch += [*options, "--wrap", script]
        return self.run(CONTROLLER, shlex.join(["runuser", "-u", "jobuser", "--", *sbatch])).stdout.strip()

    def job_state(self, job: str) -> str:
        return self.run(CONTROLLER, f"squeue -h -t all -j {job} -o %T").stdout.strip()

    def set_fault(self, node: str, fault: str, driver: str | None = "") -> None:
        """Give a node a fault whenever its loaded version starts with `driver`. None takes the fault away."""
        switch = self.shared / "faults" / node / fault
        switch.parent.mkdir(parents=True, exist_ok=True)
        if driver is None:
            switch.unlink()
        else:
            switch.write_text(driver)
        self.run(node, "PYTHONPATH=/opt/lab python3 -m lab.gpu.load_driver", check=False)  # it may be off

    @contextlib.contextmanager
    def acting(self, kind: str, node: str) -> Iterator[None]:
        """Tell the observer that a `resume`, `unreserve`, `crash` or `outage` in this time is not the collection's."""
        began = time.time()
        yield
        with (self.shared / "acts").open("a") as acts:
            acts.write(f"{kind} {node} {began} {time.time()}\n")

    def start_playbook(self, playbook: str, *options: str, **variables: object) -> subprocess.Popen[str]:
        """Run one of the checkout's playbooks here. Variables go in as `-e name=value`, that is as text."""
        argv = [*self.launcher, "ansible-playbook", "-i", str(self.inventory), playbook, *options]
        argv += [f"--extra-vars={name}={json.dumps(str(value))}" for name, value in variables.items()]
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        env = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")} | {"PATH": path}
        return subprocess.Popen(
            argv,
            cwd=self.checkout,
            env=env | self._callbacks,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def _cgroups(self, with_devices: bool) -> list[str]:
        roots = [cgroup_root(), device_cgroup_root() if with_devices else None]
        return [f"{root}/{self._id}" for root in roots if root]

    def _idle_nodes(self) -> int:
        states = self.run(CONTROLLER, "timeout 1 sinfo -h -N -o '%N %T'", check=False).stdout.splitlines()
        return len({line for line in states if line.endswith(" idle")})

    def _write_access_files(self, nodes: list[str], on_cuda: bool, site: bool) -> None:
        LABS.mkdir(exist_ok=True)
        self.folder.mkdir(mode=0o700)  # whoever can enter it is root on the nodes, and so on this machine
        self.shared.mkdir()
        self.shared.chmod(0o1777)
        (self.shared / "off").mkdir()
        (self.shared / "off").chmod(0o777)  # for SlurmUser
        for key in ("key", "host_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key], check=True)
        (self.folder / "known_hosts").write_text(f"* {(self.folder / 'host_key.pub').read_text()}")
        proxy = shlex.join([os.path.realpath(sys.executable), "-IS", str(SOURCE / "connect.py"), str(self.folder)])
        self.ssh_config.write_text(
            f"User root\nProxyCommand {proxy} %h\nProxyUseFdpass yes\nBatchMode yes\nIdentitiesOnly yes\n"
            f'IdentityFile "{self.folder}/key"\nUserKnownHostsFile "{self.folder}/known_hosts"\n'
            "KexAlgorithms curve25519-sha256\nServerAliveInterval 5\nServerAliveCountMax 6\n"
        )
        # Labs have the same host names, so each start needs shared connections of its own.
        connections = f"%(directory)s/lab-{os.urandom(4).hex()}-%%h-%%r"
        settings = {
            "ansible_ssh_common_args": shlex.join(["-F", str(self.ssh_config)]),
            "ansible_control_path": connections,
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_pipelining": True,
            "driver_update_version": NEW_DRIVER.partition(".")[0],
            "driver_update_poll_interval": 2,
            "driver_update_report_dir": str(CHECKOUT / "gpufleet-report" / self.folder.name),
            "gpu_check_python": "/usr/local/bin/lab-cuda-python" if on_cuda else "/usr/local/bin/lab-python",
            "gpu_check_user": "probeuser",
            "gpu_check_simulate": not on_cuda,
            **({"driver_update_job_account": "ops"} if site else {}),
        }
        groups = {"slurm_controller": [CONTROLLER], "gpu_nodes": nodes}
        children = {group: {"hosts": dict.fromkeys(hosts)} for group, hosts in groups.items()}
        self.inventory.write_text(json.dumps({"all": {"vars": settings, "children": children}}, indent=2) + "\n")


def all_labs() -> list[Lab]:
    return [Lab(folder.name) for folder in sorted(LABS.glob("*"))]


def _as_root(module: str, *arguments: str, prefix: str = "") -> None:
    argv = as_root([*prefix.split(), sys.executable, "-B", "-m", module, *arguments])
    if subprocess.run(argv, cwd=CHECKOUT).returncode:
        raise LabError("The lab stopped at the error above.")
