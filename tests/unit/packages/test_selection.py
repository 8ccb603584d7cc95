from dataclasses import replace

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.packages import names, origins, preflight
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.driver import Driver, installed_driver, members
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.model import (
    Package,
    Refusal,
    Transaction,
    release_in,
)
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.selection import Selector

APT = names.sources("apt", {})
KERNEL = "6.8.0-570-generic"  # with a number that looks like a branch


def packages(version, listed, arch="amd64", origin="NVIDIA", **more):
    origins = (origin,) if origin else ()
    return [Package(name, arch, version, release_in(version), origins, **more) for name in listed.split()]


def selector(installed, target, sources=APT, kernel=KERNEL, fabric=None, **changes):
    current = installed_driver(installed, sources)
    return Selector(sources, installed, current, replace(current, version=target, **changes), kernel, fabric)


def select(installed, offers, target, **options):
    selection = selector(installed, target, **options).resolved(offers).select(offers)
    return set(map(str, selection.install)), {package.label for package in selection.remove}


def texts(chosen):
    return set(map(str, chosen))


NVIDIA_570 = packages("570.124.04-0ubuntu1", "nvidia-dkms-570-open nvidia-utils-570 libnvidia-compute-570")
NVIDIA_590 = packages("590.48.01-1ubuntu1", "nvidia-dkms-open libnvidia-compute")
NAMES_590 = "nvidia-dkms-590-open nvidia-utils-590 libnvidia-compute-590"
UBUNTU_590 = packages("590.48.01-0ubuntu0.24.04.1", NAMES_590, origin="Ubuntu")


@pytest.mark.parametrize(
    ("manager", "name", "version", "origin", "expected"),
    [
        ("apt", "nvidia-dkms-570-open", "570.124.04-0ubuntu1", "NVIDIA", "nvidia open dkms"),
        ("apt", "nvidia-dkms-570-open", "570.124.04-0ubuntu1", "Ubuntu", "ubuntu open dkms"),
        ("apt", "nvidia-kernel-open-570", "570.124.04-0ubuntu1", "NVIDIA", "nvidia open dkms"),
        ("apt", "nvidia-dkms-570", "570.124.04-0ubuntu0.22.04.1", "Ubuntu", "ubuntu proprietary dkms"),
        ("apt", "nvidia-dkms-570", "570.124.04-0ubuntu10", "UbuntuESMApps", "ubuntu proprietary dkms"),
        ("apt", "nvidia-dkms-570-server-open", "570.124.04-0ubuntu1", "Ubuntu", "ubuntu-server open dkms"),
        ("apt", "nvidia-kernel-open-dkms", "570.124.04-1", "NVIDIA", "nvidia open dkms"),
        ("apt", "nvidia-kernel-dkms", "570.124.04-1", "NVIDIA", "nvidia proprietary dkms"),
        ("apt", "nvidia-kernel-dkms", "570.124.04-1", "Debian", "debian proprietary dkms"),
        ("dnf", "kmod-nvidia-latest-dkms", "3:570.124.04-1.el9", "", "nvidia proprietary dkms"),
        ("dnf", "kmod-nvidia-570.124.04-5.14.0-503.1", "3:570.124.04-3.el9", "", "nvidia proprietary precompiled"),
    ],
)
def test_the_installed_driver_is_read_from_its_module_package(manager, name, version, origin, expected):
    found = installed_driver(packages(version, name, origin=origin), names.sources(manager, {}))
    assert found == Driver("570.124.04", *expected.split())


def test_only_the_driver_s_own_packages_move():
    bystanders = [
        *packages("1.17.8-1", "nvidia-container-toolkit libnvidia-container1"),
        *packages("570.124.06-0ubuntu1", "cuda-compat-12-8"),
        *packages("510.47.03-0ubuntu1", "nvidia-settings libxnvctrl0"),
        *packages("6.8.0-1016.17", "linux-modules-6.8.0-1016-nvidia linux-image-6.8.0-1016-nvidia"),
    ]
    assert members(NVIDIA_570 + bystanders, APT["nvidia"], "570.124.04") == sorted(NVIDIA_570)


def test_two_sources_with_the_same_version_are_not_mixed():
    offers = NVIDIA_590 + UBUNTU_590
    assert select(NVIDIA_570, offers, "590") == (texts(NVIDIA_590), {package.name for package in NVIDIA_570})
    assert select(NVIDIA_570, offers, "590", source="ubuntu")[0] == texts(UBUNTU_590)
    with pytest.raises(Refusal, match=r"It has: 570\.124\.04\."):
        select(NVIDIA_570, UBUNTU_590, "590")


def test_a_transitional_package_does_not_pass_for_its_old_branch():
    transitional = packages("595.71.05-0ubuntu0.24.04.1", NAMES_590, origin="Ubuntu")
    assert selector(UBUNTU_590, "590").resolved(transitional).wanted.version == "590.48.01"
    with pytest.raises(Refusal, match="has no open dkms module"):
        selector(UBUNTU_590, "595").resolved(transitional)


def test_a_branch_takes_the_newest_version_by_number_and_never_goes_down():
    offers = [p for v in ("580.95.05", "580.105.08") for p in packages(f"{v}-0ubuntu1", "nvidia-dkms-580-open")]
    assert selector(NVIDIA_570, "580").resolved(offers).wanted.version == "580.105.08"
    older = packages("570.86.15-0ubuntu1", "nvidia-dkms-570-open")
    assert selector(NVIDIA_570, "570").resolved(older).wanted.version == "570.124.04"


def test_32_bit_libraries_follow():
    installed = NVIDIA_570 + packages("570.124.04-0ubuntu1", "libnvidia-compute-570", arch="i386")
    offers = NVIDIA_590 + packages("590.48.01-1ubuntu1", "libnvidia-compute", arch="i386")
    assert select(installed, offers, "590")[0] == texts(offers)


def test_fabric_manager_may_have_its_own_version_only_from_620():
    installed = NVIDIA_570 + packages("570.124.04-1", "nvidia-fabricmanager-570")
    managers = [package for version in ("2.0.9-1", "2.0.10-1") for package in packages(version, "nvidia-fabricmanager")]
    driver = packages("620.70.10-1ubuntu1", "nvidia-dkms-open libnvidia-compute")
    assert select(installed, driver + managers, "620")[0] == texts([*driver, managers[1]])
    assert selector([*driver, managers[0]], "620.70.10").is_done()
    with pytest.raises(Refusal, match="needs fabric_manager"):
        select(installed, NVIDIA_590 + managers, "590")


def test_an_nvlink5_board_also_gets_its_subnet_manager():
    fabric = packages("570.124.04-1", "nvidia-fabricmanager-570") + packages("2025.03.1-1", "nvlsm infiniband-diags")
    assert not selector(NVIDIA_570 + fabric[:1], "570.124.04", fabric="nvlink5").is_done()
    assert select(NVIDIA_570, fabric, "570", fabric="nvlink5") == (texts(NVIDIA_570 + fabric), set())


def test_precompiled_modules_limit_the_version_to_what_this_kernel_has():
    def release(version, kernel):
        return packages(f"3:{version}-1.el9", f"kmod-nvidia-{version}-{kernel}")

    offers = release("580.95.05", "5.14.0-570.12.1") + release("580.105.08", "5.14.0-611.5.1")
    options = {"sources": names.sources("dnf", {}), "kernel": "5.14.0-570.12.1.el9_6.x86_64"}
    node = selector(release("570.124.04", "5.14.0-570.12.1"), "580", **options)
    assert node.resolved(offers).wanted.version == "580.95.05"


def test_ubuntu_s_module_metapackage_follows_and_the_modules_of_old_kernels_go():
    def driver(branch, version, *kernels):
        tools = packages(f"{version}-0ubuntu1", f"nvidia-utils-{branch} libnvidia-compute-{branch}", origin="Ubuntu")
        modules = (f"linux-modules-nvidia-{branch}-{kernel}" for kernel in kernels)
        return tools + [Package(name, "amd64", "6.8.0-1", version, ("Ubuntu",)) for name in modules]

    installed, offers = (
        driver(570, "570.124.04", KERNEL, "generic", "6.8.0-31-generic"),
        driver(580, "580.95.05", KERNEL, "generic"),
    )
    assert select(installed, offers, "580") == (texts(offers), {package.name for package in installed})


def test_a_transaction_that_brings_another_flavour_or_breaks_a_hold_is_refused():
    transaction = Transaction(frozenset(packages("615.20.05-1", "nvidia-kernel-dkms nvidia-kernel-open-dkms")))
    wanted = Driver("615.20.05", "nvidia", "proprietary", "dkms")
    findings = preflight.transaction_findings(transaction, {"glibc"}, wanted, APT)
    assert [finding.code for finding in findings] == ["transaction_breaks_hold", "transaction_brings_other_driver"]


def test_two_versions_of_one_rpm_are_an_unfinished_transaction():
    kernels = packages("5.14.0-1", "kernel") + packages("5.14.0-2", "kernel")
    twice = packages("3:570.124.04-1", "libnvidia-ml") + packages("3:580.95.05-1", "libnvidia-ml")
    known = names.sources("dnf", {})["nvidia"]
    assert not list(preflight.unfinished_work(kernels + twice[:1], known))
    assert [finding.code for finding in preflight.unfinished_work(kernels + twice, known)] == ["packages_broken"]


def test_an_override_replaces_one_list_and_keeps_the_others():
    overridden = names.sources("apt", {"nvidia": {"modules": {"open-dkms": ["site-dkms-{branch}"]}}})
    assert installed_driver(packages("580.95.05-1", "site-dkms-580"), overridden).flavour == "open"
    assert overridden["nvidia"].modules["proprietary-dkms"] == APT["nvidia"].modules["proprietary-dkms"]


@pytest.mark.parametrize(
    "overrides",
    [
        {"nvidai": {}},
        {"nvidia": []},
        {"nvidia": {"modules": {"open": ["x"]}}},
        {"nvidia": {"tools": {"smi": "x"}}},
        {"nvidia": {"tools": {"smi": ["--option"]}}},
        {"nvidia": {"tools": {"smi": ["x-{brunch}"]}}},
        {"nvidia": {"nvlink5": [5]}},
        {"nvidia": {"family": "("}},
    ],
)
def test_a_bad_override_is_an_error(overrides):
    with pytest.raises(ValueError, match="names"):
        names.sources("apt", overrides)


@pytest.mark.parametrize(
    ("version", "origin", "maintainer", "source"),
    [
        ("570.86.16-0ubuntu0~gpu24.04.1", "LP-PPA-graphics-drivers", "", None),
        ("570.148.08-0lambda0.22.04.1", "Lambda", "NVIDIA <cudatools@nvidia.com>", None),
        ("570.148.08-0ubuntu1", "", "Ubuntu Core Developers <ubuntu-devel-discuss@lists.ubuntu.com>", None),
        ("570.148.08-0ubuntu1", "", "NVIDIA <cudatools@nvidia.com>", "nvidia"),
        ("570.148.08-1", "", "Debian NVIDIA Maintainers <x>", "debian"),
    ],
)
def test_the_maintainer_counts_only_with_no_origin_and_the_spelling_never(version, origin, maintainer, source):
    [package] = packages(version, "nvidia-dkms-570", origin=origin, maintainer=maintainer)
    assert origins.source_of(package, APT) == source


def test_a_site_claims_packages_by_origin_by_signature_or_by_naming_them():
    [package] = packages("570.148.08-0site1", "site-kmod-570", origin="Site")
    for claim in ({"origin": "^Site$"}, {"signature": "0site"}, {"modules": {"open-dkms": ["site-kmod-{branch}"]}}):
        assert origins.source_of(package, names.sources("apt", {"nvidia": claim})) == "nvidia"


def test_a_build_that_has_left_the_mirror_has_the_origin_of_its_fellows_if_they_agree():
    [gone] = packages("590.44.01-0ubuntu1", "nvidia-dkms-590-open", origin="")
    ppa = packages("590.48.01-0ubuntu0~gpu1", gone.name, origin="LP-PPA-graphics-drivers")
    assert origins.inferred(gone, UBUNTU_590, APT).origins == ("Ubuntu",)
    assert origins.inferred(gone, UBUNTU_590 + ppa, APT).origins == ()
    assert origins.inferred(replace(gone, maintainer="A vendor"), UBUNTU_590, APT).origins == ()


@pytest.mark.parametrize(
    ("priorities", "allowed"),
    [
        ((500, 500, 500), [True, True, True]),
        ((500, 500, -1), [True, True, False]),
        ((500, 500, 100), [True, True, False]),  # -proposed
        ((100, 100, 100), [True, True, True]),  # the node's driver is from backports
        ((-1, -1, 100), [False, True, False]),
        ((500, 1001, 500), [False, True, False]),
        ((600, 500, 500), [True, True, True]),  # apt goes down only from 1000
        ((1000, 500, 500), [True, True, False]),
    ],
)
def test_what_apt_s_priorities_leave_of_an_older_the_installed_and_a_newer_build(priorities, allowed):
    offers = [packages(f"590.{n}-1", "nvidia-dkms", priority=p)[0] for n, p in zip((10, 20, 30), priorities)]
    assert [not offer.left_out for offer in origins.ranked(offers, offers[1:2], offers[1:2])] == allowed


def test_a_mirror_with_an_origin_of_its_own_is_named_in_the_refusal():
    with pytest.raises(Refusal) as raised:
        select(NVIDIA_570, packages("590.48.01-1", "nvidia-dkms-open", origin="Mirror"), "590")
    assert "offered by Mirror" in raised.value.finding.action


def test_a_version_is_passed_over_for_any_package_that_it_needs_and_for_no_other():
    def release(version, *banned):
        listed = packages(version, "nvidia-dkms-open libnvidia-compute nvidia-open cuda-drivers")
        return [replace(package, left_out="is banned" * (package.name in banned)) for package in listed]

    installed = NVIDIA_570 + packages("570.124.04-0ubuntu1", "nvidia-open-570")
    offers = release("590.44.01-1", "cuda-drivers") + release("590.48.01-1", "nvidia-open")
    found = selector(installed, "590").resolved(offers)
    assert (found.wanted.version, texts(found.passed_over)) == ("590.44.01", {"nvidia-open 590.48.01-1"})
    with pytest.raises(Refusal, match=r"nvidia-open 590\.48\.01-1 is banned"):
        selector(installed, "590.48.01").resolved(offers)


def test_a_companion_keeps_its_publisher_unless_the_node_leaves_that_one():
    old = packages("570.124.04-0ubuntu1", "nvidia-dkms-570-open", origin="Ubuntu")
    nvidia_s = packages("590.48.01-1", "nvidia-fabricmanager")
    canonical_s = packages("590.48.01-0ubuntu0.24.04.1", "nvidia-fabricmanager-590", origin="Ubuntu")
    offers = UBUNTU_590 + NVIDIA_590 + nvidia_s + canonical_s
    with_nvidia_s = old + packages("570.124.04-1", "nvidia-fabricmanager-570")
    with_canonical_s = old + packages("570.124.04-0ubuntu1", "nvidia-fabricmanager-570", origin="Ubuntu")
    assert select(with_nvidia_s, offers, "590")[0] == texts(UBUNTU_590 + nvidia_s)
    assert select(old, offers, "590", fabric="nvswitch")[0] == texts(UBUNTU_590 + nvidia_s)
    assert select(with_canonical_s, offers, "590")[0] == texts(UBUNTU_590 + canonical_s)
    assert select(with_canonical_s, offers, "590", source="nvidia")[0] == texts(NVIDIA_590 + nvidia_s)
    with pytest.raises(Refusal, match="fabric_manager from nvidia"):
        select(with_nvidia_s, UBUNTU_590 + canonical_s, "590")


def test_down_to_nvidia_s_older_open_driver_and_from_there_to_the_proprietary_one():
    common = packages("535.230.02-0ubuntu1", "nvidia-dkms-535 nvidia-utils-535 libnvidia-compute-535")
    open_source, closed_source = packages("535.230.02-0ubuntu1", "nvidia-kernel-open-535 nvidia-kernel-source-535")
    installed = NVIDIA_570 + packages("570.124.04-0ubuntu1", "nvidia-kernel-source-570-open")
    offers = [*common, open_source, closed_source]
    assert select(installed, offers, "535")[0] == texts([*common, open_source])
    assert select([*common, open_source], offers, "535", flavour="proprietary") == (texts(common), {open_source.name})


@pytest.mark.parametrize(
    ("name", "version", "done"),
    [
        ("nvidia-firmware-535-535.183.01", "535.183.01-0ubuntu1", True),
        ("nvidia-driver-535", "570.124.04-0ubuntu1", True),
        ("linux-objects-nvidia-535-6.8.0-57-generic", "6.8.0-57.59", True),
        (f"linux-objects-nvidia-535-{KERNEL}", "6.8.0-570.59", False),
        ("nvidia-firmware", "590.48.01-1", False),
        ("libnvidia-decode-535", "535.183.01-0ubuntu1", False),
    ],
)
def test_only_leftovers_of_no_effect_leave_a_node_at_its_target(name, version, done):
    assert selector(NVIDIA_570 + packages(version, name), "570.124.04").is_done() == done


DEBIAN_535 = packages("535.309.01-0+deb12u1", "nvidia-kernel-dkms nvidia-smi libcuda1", origin="Debian")
TESLA_NAMES = "nvidia-tesla-470-kernel-dkms nvidia-tesla-470-smi libnvidia-tesla-470-cuda1"
TESLA_470 = packages("470.256.02-1~deb12u1", TESLA_NAMES, origin="Debian")


def test_a_branch_does_not_go_down_for_a_flavour_that_lags():
    lagging = packages("535.261.03-1", "nvidia-open-kernel-dkms nvidia-smi libcuda1", origin="Debian")
    with pytest.raises(Refusal, match=r"has driver 535\.309\.01, .* only up to 535\.261\.03"):
        select(DEBIAN_535, lagging, "535", flavour="open")
    assert select(DEBIAN_535, lagging, "535.261.03", flavour="open")[0] == texts(lagging)
    assert select(TESLA_470, lagging, "535", flavour="open")[0] == texts(lagging)


def test_what_debian_s_branches_share_stays_with_a_tesla_branch():
    shared = packages("535.309.01-0+deb12u1", "nvidia-egl-common nvidia-opencl-common nvidia-detect", origin="Debian")
    assert selector(TESLA_470 + shared, "470.256.02").is_done()
    assert select(DEBIAN_535 + shared, TESLA_470, "470") == (texts(TESLA_470), {p.name for p in DEBIAN_535})
