import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.packages import extra_modules, kernels, names
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.commands import Commands
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.driver import Driver
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.model import Package, Refusal, Transaction
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.plan import Plan, fingerprint
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import SettingsError, read_setting
from hypothesis import given, settings
from hypothesis import strategies as st

NAMES = names.sources("apt", {})["ubuntu-server"]
EL_OLD, EL_NEW = "5.14.0-503.11.1.el9_5", "5.14.0-570.12.1.el9_6"


def debs(*texts):
    return [Package(name, "amd64", "1") for name in texts]


def images(*releases):
    return debs(*(f"linux-image-{release}" for release in releases))


@pytest.mark.parametrize(
    ("running", "offered", "expected"),
    [
        ("6.8.0-60-generic", ["6.8.0-100-generic", "6.8.0-99-generic", "6.14.0-24-generic"], "6.8.0-100-generic"),
        ("6.8.0-60-generic", ["6.8.0-62-generic-64k", "6.8.0-1030-nvidia", "6.8.0-59-generic"], "6.8.0-60-generic"),
        ("6.1.0-9-amd64", ["6.1.0-10-amd64", "6.1.0-11-amd64-unsigned", "6.1.0-12-cloud-amd64"], "6.1.0-10-amd64"),
        ("6.12.9+deb13-amd64", ["6.12.48+deb13-amd64", "6.12.57+deb13-amd64-dbg"], "6.12.48+deb13-amd64"),
    ],
)
def test_latest_keeps_to_the_flavour_and_the_series(running, offered, expected):
    assert kernels.newest(running, images(running), images(*offered)) == expected


def test_latest_on_el_keeps_to_the_variant_and_to_what_the_site_allows():
    offers = [
        Package("kernel-64k-core", "aarch64", EL_NEW),
        Package("kernel-core", "aarch64", "5.14.0-580.el9"),
        Package("kernel-64k-core", "aarch64", "5.14.0-590.el9", left_out="is excluded"),
    ]
    assert kernels.newest(f"{EL_OLD}.aarch64+64k", [], offers) == f"{EL_NEW}.aarch64+64k"


def test_every_package_of_the_old_kernel_has_a_counterpart_but_the_driver_s():
    old, new = "6.8.0-60-nvidia", "6.8.0-62-nvidia"
    kept = ["linux-headers", "linux-image", "linux-modules-extra", "linux-modules-nvidia-fs", "lustre-client-modules"]
    installed = debs(*(f"{name}-{old}" for name in [*kept, "linux-modules-nvidia-570-server"]), "linux-image-nvidia")
    installed += images("6.8.0-600-nvidia")
    assert [p.name for p in kernels.counterparts(installed, old, new, NAMES)] == [f"{name}-{new}" for name in kept]


def test_a_part_of_the_kernel_must_be_offered_and_its_tools_need_not():
    new = "6.8.0-62-generic"
    image, extra, tools = wanted = debs(*(f"linux-{part}-{new}" for part in ("image", "modules-extra", "tools")))
    assert kernels.select(wanted, new, [], [image, extra]) == [image, extra]
    with pytest.raises(Refusal, match=extra.name):
        kernels.select(wanted, new, [], [image, tools])


def test_an_rpm_kernel_replaces_no_other():
    old, new = (Package("kernel-core", "x86_64", version) for version in (EL_OLD, EL_NEW))
    assert Transaction.of([old], [new], []).outgoing == frozenset()


def test_a_plan_of_release_0_2_0_keeps_its_identity():
    driver = {"version": "580.95.05", "source": "nvidia", "flavour": "open", "modules": "dkms"}
    record = Plan(Driver(**driver), None, "6.1.0", {}, frozenset()).to_dict()
    older = {
        key: value for key, value in record.items() if key not in ("old_kernel", "kernel_packages", "loaded_modules")
    }
    assert Plan.from_dict(older).identity == fingerprint([driver, []])
    assert Plan.from_dict({**record, "old_kernel": "6.0.0"}).identity != fingerprint([driver, []])


def test_the_kernel_s_own_namesake_does_not_stand_in_for_ofed(tmp_path, monkeypatch):
    monkeypatch.setattr(extra_modules.host, "ROOT", tmp_path)
    listed = {
        "old": ["updates/mlx5-core.ko.zst", "kernel/fs/xfs.ko", "updates/nvidia-uvm.ko"],
        "new": ["kernel/mlx5_core.ko"],
    }
    files = {f"sys/module/{name}/initstate": "live" for name in ("mlx5_core", "xfs", "nvidia_uvm")}
    for kernel, paths in listed.items():
        files[f"lib/modules/{kernel}/modules.dep"] = "".join(f"{path}:\n" for path in paths)
        files.update({f"lib/modules/{kernel}/{path}": "" for path in paths})
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert extra_modules.loaded("old") == ["mlx5_core"]
    with pytest.raises(Refusal, match="Kernel new lacks mlx5_core"):
        extra_modules.ensure(Commands(60, tmp_path), ["mlx5_core"], "old", "new")


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.text(max_size=20) | st.from_regex(r"[456]\.\d\.0-\d[ -~]{0,8}", fullmatch=True))
def test_a_kernel_that_is_accepted_fits_in_a_plan(text):
    try:
        release = kernels.parse_kernel(text)
    except ValueError:
        return
    plan = Plan(Driver("580.95.05", "nvidia", "open", "dkms"), None, release, {}, frozenset())
    assert Plan.from_dict(plan.to_dict()).kernel == release
    assert kernels.line_of(release)


def test_the_settings():
    assert read_setting("driver_update_kernel", f" {EL_OLD}.x86_64") == f"{EL_OLD}.x86_64"
    assert read_setting("nvidia_driver_version", "previous") == "previous"
    with pytest.raises(SettingsError, match=r"rollback\.yml"):
        read_setting("driver_update_version", "previous")
    for wrong in (6.8, "6.8.0", "linux-image-6.8.0-60-generic", True):
        with pytest.raises(SettingsError, match="uname -r"):
            read_setting("driver_update_kernel", wrong)
