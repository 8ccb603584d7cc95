"""CDI files: whether they are whole, and making them anew."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import pytest
import yaml
from ansible_collections.gpufleet.driver.plugins.module_utils import small_yaml
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu import cdi, cdi_refresh
from ansible_collections.gpufleet.driver.plugins.module_utils.gpu.cdi_spec import generate_options, parse_spec
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.gate.node import VERSION, Node, codes, the

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
OLD = "570.124.04"
FILE = "etc/cdi/nvidia.yaml"
HOOK = "/usr/bin/nvidia-cdi-hook"


def mount(path: str, root: str = "") -> dict[str, str]:
    return {"hostPath": root + path, "containerPath": path}


def spec(version: str, names: str = "0 all", kind: str = "nvidia.com/gpu", **edits: Any) -> dict[str, Any]:
    own = {"deviceNodes": [{"path": "/dev/nvidia0"}]}
    return {
        "cdiVersion": "0.5.0",
        "kind": kind,
        "devices": [{"name": name, "containerEdits": own} for name in names.split()],
        "containerEdits": {
            "deviceNodes": [{"path": "/dev/nvidia-uvm"}],
            "hooks": [{"path": HOOK, "args": ["nvidia-cdi-hook", "update-ldcache"], "env": ["NVIDIA_CTK_DEBUG=false"]}],
            "mounts": [mount(f"/usr/lib64/libcuda.so.{version}")],
            **edits,
        },
    }


def dump(value: dict[str, Any]) -> str:
    return str(yaml.safe_dump(json.loads(json.dumps(value))))


def install(node: Node, version: str) -> None:
    for library in node.root.glob("usr/lib64/*"):
        library.unlink()
    node.install(version, version, version)
    node.write("generated", dump(spec(version)))


def update(node: Node, text: str, path: str = FILE) -> dict[str, Any]:
    """The baseline of a node that had this file, and now has the new driver."""
    install(node, OLD)
    for needed in (HOOK[1:], "dev/nvidia0"):
        node.write(needed, "")
    node.write(path, text)
    node.tool("nvidia-modprobe", "touch dev/nvidia-uvm")
    node.tool("nvidia-ctk", 'echo "$@" >>ctk-calls; for last; do :; done; cp generated "${last#--output=}"')
    baseline = node.read()
    install(node, VERSION)
    return baseline


def refresh(baseline: dict[str, Any], settle_timeout: int = 0) -> dict[str, str]:
    found = cdi_refresh.refresh(cdi.load_files(baseline["evidence"]["cdi"]), settle_timeout)
    return {one.code: one.message for one in found}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (FILE, dump(spec(OLD))),
        ("var/run/cdi/gpus.json", json.dumps(spec(OLD))),
        (FILE, f"kind: nvidia.com/gpu  # ours\ncontainerEdits:\n  mounts: [{mount(f'/usr/lib64/libcuda.so.{OLD}')}]\n"),
    ],
)
def test_a_file_that_names_the_old_driver_fails(node: Node, path: str, text: str) -> None:
    baseline = update(node, text, path)
    assert codes(baseline) | codes(baseline, "warn") == set()
    result = node.check(baseline=baseline)
    assert (codes(result), result["regressed"]) == ({"cdi_broken"}, True)
    assert f"libcuda.so.{OLD}, which is missing" in the(result, "cdi_broken")["message"]
    node.write(f"usr/lib64/libcuda.so.{OLD}", "")
    assert f"while driver {VERSION} is loaded" in the(node.read(baseline=baseline), "cdi_broken")["message"]


@pytest.mark.parametrize(
    "text", ["", "\0\xff", "kind: [", '{"kind": 1}', dump(spec(VERSION))[:-40], dump(spec(VERSION, "all")), None]
)
def test_a_file_that_is_damaged_or_gone_fails(node: Node, text: str | None) -> None:
    baseline = update(node, dump(spec(OLD)))
    (node.root / FILE).unlink()
    if text is not None:
        node.write(FILE, text)
    assert codes(node.read(baseline=baseline)) == {"cdi_broken"}


def test_a_device_whose_number_has_changed_is_a_fault(node: Node) -> None:
    update(node, dump(spec(VERSION, deviceNodes=[{"path": "/dev/nvidia-uvm", "major": 510}])))
    (node.root / "dev/nvidia-uvm").symlink_to(os.devnull)
    assert "major number 510" in the(node.read(), "cdi_stale")["message"]


@pytest.mark.parametrize(
    ("text", "warnings"),
    [
        (dump(spec("535.54.03")), {"cdi_stale"}),
        (dump(spec(OLD, kind="k8s.gpu.nvidia.com/claim")), set()),
        ("kind: example.org/nic\ncontainerEdits: {mounts: [{hostPath: /gone, containerPath: /a}]}", set()),
    ],
)
def test_a_file_that_was_stale_or_is_not_ours_fails_nothing(node: Node, text: str, warnings: set[str]) -> None:
    result = node.read(baseline=update(node, text, "etc/cdi/some.yaml"))
    assert (codes(result), codes(result, "warn")) == (set(), warnings)


def test_a_file_may_have_moved(node: Node) -> None:
    baseline = update(node, dump(spec(OLD)))
    (node.root / FILE).unlink()
    node.write("var/run/cdi/nvidia.yaml", dump(spec(VERSION)))
    assert (refresh(baseline), node.read(baseline=baseline)["passed"]) == ({}, True)


def test_a_generated_file_is_made_anew_in_both_directions_and_only_once(node: Node) -> None:
    baseline = update(node, dump(spec(OLD)))
    (node.root / FILE).chmod(0o640)
    for version in (VERSION, OLD):
        install(node, version)
        earlier = (node.root / FILE).read_text()
        copy = refresh(baseline)["cdi_refreshed"].rpartition(" /")[2].rstrip(".")
        assert ((node.root / FILE).read_text(), (node.root / copy).read_text()) == (dump(spec(version)), earlier)
        assert (node.read(baseline=baseline)["passed"], refresh(baseline)) == (True, {})
    assert ((node.root / FILE).stat().st_mode & 0o777, (node.root / "dev/nvidia-uvm").exists()) == (0o640, True)


def test_a_generated_file_that_the_reboot_took_is_made_again(node: Node) -> None:
    baseline = update(node, dump(spec(OLD)), "var/run/cdi/nvidia.yaml")
    (node.root / "var/run/cdi/nvidia.yaml").unlink()
    (node.root / "var/run/cdi").rmdir()
    assert (set(refresh(baseline)), node.read(baseline=baseline)["passed"]) == ({"cdi_refreshed"}, True)


@pytest.mark.parametrize(
    "text",
    [
        f"# Ours\n{dump(spec(OLD))}",
        dump(spec(OLD, hooks=[])),
        dump(spec(OLD, "big small")),
        dump(spec(OLD, env=["NCCL_DEBUG=WARN"])),
        dump(spec(OLD, deviceNodes=[{"path": "/dev/gdrdrv"}])),
        dump(spec(OLD, mounts=[mount(f"/usr/lib64/libcuda.so.{OLD}"), mount("/usr/local/cuda")])),
        dump(spec(OLD, mounts=[mount(f"/usr/lib64/libcuda.so.{OLD}"), mount("/opt/nvidia/nsight")])),
    ],
)
def test_a_file_that_somebody_wrote_or_added_to_is_left_alone(node: Node, text: str) -> None:
    for path in ("dev/gdrdrv", "usr/local/cuda/version", "opt/nvidia/nsight/nsys"):
        node.write(path, "")
    baseline = update(node, text)
    assert (set(refresh(baseline)), (node.root / FILE).read_text()) == ({"cdi_not_refreshed"}, text)
    assert codes(node.read(baseline=baseline)) == {"cdi_broken"}


@pytest.mark.parametrize(
    ("script", "generated", "words"),
    [
        ("echo 'failed to initialize NVML' >&2; exit 1", "", "exited 1: failed to initialize NVML"),
        (":", "", "wrote no CDI file"),
        (None, "kind: [", "cannot be read"),
        (None, dump(spec(OLD)), "which is missing"),
        (None, dump(spec(VERSION, "all")), "the old one"),
        (None, dump(spec(VERSION, deviceNodes=[])), "lacks /dev/nvidia-uvm"),
    ],
)
def test_a_bad_new_file_never_replaces_the_old(node: Node, script: str | None, generated: str, words: str) -> None:
    baseline = update(node, dump(spec(OLD)))
    node.write("generated", generated)
    if script:
        node.tool("nvidia-ctk", script)
    assert words in refresh(baseline)["cdi_not_refreshed"]
    assert {path.name: path.read_text() for path in node.root.glob("etc/cdi/*")} == {"nvidia.yaml": dump(spec(OLD))}


def test_slices_and_daemons_that_are_still_starting_are_waited_for(node: Node, monkeypatch: pytest.MonkeyPatch) -> None:
    socket = "run/nvidia-persistenced/socket"

    def sliced(version: str) -> str:
        return dump(spec(version, "0:0 all", mounts=[mount(f"/usr/lib64/libcuda.so.{version}"), mount(f"/{socket}")]))

    node.write(socket, "")
    baseline = update(node, sliced(OLD))
    (node.root / socket).unlink()
    naps = [(socket, ""), ("generated", sliced(VERSION))]
    clock = type("Clock", (), {"monotonic": lambda: 0.0, "sleep": lambda _seconds: node.write(*naps.pop(0))})
    monkeypatch.setattr(cdi_refresh, "time", clock)
    assert (set(refresh(baseline, 60)), naps) == ({"cdi_refreshed"}, [])


def test_devices_and_hooks_that_were_left_out_stay_out(node: Node) -> None:
    baseline = update(node, dump(spec(OLD)))
    compat = {"path": HOOK, "args": ["nvidia-cdi-hook", "enable-cuda-compat"]}
    node.write("generated", dump(spec(VERSION, "0 1 all", hooks=[compat])))
    assert set(refresh(baseline)) == {"cdi_not_refreshed"}  # the stand-in ignores its options
    assert "--disable-hook=enable-cuda-compat --device-id=0 " in Path(node.root, "ctk-calls").read_text()


@pytest.mark.parametrize(
    ("value", "options"),
    [
        (spec(OLD, "0 GPU-1a all"), "device-name-strategy=index device-name-strategy=uuid"),
        (spec(OLD, "gpu0", "a.org/b"), "vendor=a.org class=b no-all-device=true device-name-strategy=type-index"),
        (
            spec(OLD, "all", mounts=[mount(f"/lib/libcuda.so.{OLD}", "/run/driver")]),
            "mode=management driver-root=/run/driver dev-root=/",
        ),
        (
            spec(OLD, hooks=[{"path": "/opt/nvidia-ctk", "args": ["a", "--ldconfig-path", "/b"]}]),
            "nvidia-ctk-path=/opt/nvidia-ctk ldconfig-path=/b device-name-strategy=index",
        ),
    ],
)
def test_the_options_are_read_from_the_file(value: dict[str, Any], options: str) -> None:
    assert generate_options(parse_spec(dump(value))) == [f"--{option}" for option in options.split()]


WORDS = st.text("ab/.:=-_#'\" ,[{", min_size=1, max_size=8).map(lambda text: f"x{text}x")
TREES = st.recursive(
    WORDS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3), max_leaves=8
)


@seeded
@given(st.dictionaries(WORDS, TREES, min_size=1, max_size=3), st.sampled_from([False, None, True]), st.integers(2, 4))
def test_yaml_is_read_as_pyyaml_writes_it(tree: dict[str, Any], flow: bool | None, indent: int) -> None:
    text = yaml.safe_dump(json.loads(json.dumps(tree)), default_flow_style=flow, indent=indent, width=10_000)
    assert small_yaml.parse(text) == tree


def test_anchors_and_folded_lines_are_read() -> None:
    text = "a: &common\n  - one\n    line\n  - [b,\n     c]\nd: *common\n"
    assert small_yaml.parse(text) == {"a": ["one line", ["b", "c"]], "d": "*common"}


@seeded
@given(st.sampled_from([dump(spec(OLD)), json.dumps(spec(OLD))]), st.integers(0, 700), st.text("a:-[]{}\"'#&* \n\t"))
def test_noise_gives_a_file_or_a_reason(text: str, position: int, noise: str) -> None:
    try:
        assert parse_spec(text[:position] + noise + text[position:]).kind
    except ValueError as error:
        assert str(error)


@pytest.mark.parametrize("path", ["/dev/nvidia\0", "/dev/nvidia\ud800"])
def test_a_path_that_no_file_can_have_makes_the_file_unreadable(node: Node, path: str) -> None:
    node.write("etc/cdi/nvidia.json", json.dumps(spec(VERSION, deviceNodes=[{"path": path}])))
    assert "cannot be read" in the(node.read(), "cdi_stale")["message"]
