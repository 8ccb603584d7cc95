import json

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.packages import apt_output, dnf_output
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.deb_rebuild import parse_file_list
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.driver import Driver
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.grub_menu import Menu
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.model import Package, Transaction, version_order
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.plan import Plan
from hypothesis import given, settings
from hypothesis import strategies as st

quick = settings(max_examples=50, derandomize=True, database=None, deadline=None)
some_packages = st.lists(
    st.builds(
        Package,
        st.from_regex(r"[a-z][a-z0-9.+-]{1,12}", fullmatch=True),
        st.sampled_from(["amd64", "all", "i386"]),
        st.from_regex(r"([1-9]:)?[0-9][a-z0-9.+~]{0,8}-[0-9]", fullmatch=True),
    ),
    max_size=4,
)


@quick
@given(some_packages)
def test_what_dpkg_and_apt_list_is_read_back(packages):
    fields = "Package: {0.name}\nArchitecture: {0.arch}\nVersion: {0.version}\nDescription: x\n Version: 0\n .\n"
    text = "".join(fields.format(package) + "Status: hold ok installed\n\n" for package in packages)
    assert apt_output.parse_installed(text) == packages
    assert apt_output.parse_offers(text) == []
    assert apt_output.parse_offers(text.replace("Status", "Filename")) == packages


@quick
@given(some_packages, some_packages, st.sampled_from(["", "[1.0] "]), st.sampled_from(["", " []", " [a:amd64 ]"]))
def test_apt_s_simulation_is_read_back(incoming, removed, old, broken):
    lines = [f"Remv {package.label} [{package.version}]{broken}" for package in removed]
    for verb in ("Inst", "Conf"):
        lines += [f"{verb} {p.label} {old}({p.version} A b:12/x, C:1 [{p.arch}]){broken}" for p in incoming]
    assert apt_output.parse_simulation("\n".join(lines)) == (incoming, [package.label for package in removed])


@quick
@given(some_packages, some_packages)
def test_what_dnf_lists_and_resolves_is_read_back(incoming, removed):
    listed = "".join(f"package {p.name} {p.arch} {p.version} 1 2 cuda\nNot root\n" for p in incoming)
    assert dnf_output.parse_packages(listed) == incoming
    fates = {"an upgrade": incoming, "upgraded": incoming, "obsoleted": removed}
    text = "".join(f"---> Package {p.name}.{p.arch} {p.version} will be {f}\n" for f in fates for p in fates[f])
    assert dnf_output.parse_resolution(text) == (incoming, [package.label for package in removed])


@quick
@given(some_packages, some_packages, some_packages)
def test_a_plan_survives_its_journey(members, incoming, outgoing):
    driver = Driver("580.10", "nvidia", "open", "dkms")
    transaction = Transaction(frozenset(incoming), frozenset(outgoing + members[:2]))
    checksums = dict.fromkeys(incoming + outgoing[:1], "c0ffee")
    plan = Plan(driver, None, "6.1.0", {}, frozenset(members), transaction, checksums, "580-open")
    assert Plan.from_dict(json.loads(json.dumps(plan.to_dict()))) == plan


@pytest.mark.parametrize(
    "damage",
    [{"plan_format": 2}, {"incoming": ["--force amd64 1"]}, {"incoming": ["a/../b amd64 1"]}, {"driver": None}],
)
def test_a_damaged_plan_is_an_error(damage):
    plan = Plan(Driver("580.95.05", "nvidia", "open", "dkms"), None, "6.1.0", {}, frozenset())
    with pytest.raises(ValueError, match="plan: "):
        Plan.from_dict({**plan.to_dict(), **damage})


@pytest.mark.parametrize(
    ("status", "settled"),
    [
        ("install ok triggers-pending", [True]),
        ("install ok half-configured", [False]),
        ("deinstall reinstreq half-installed", [False]),
        ("deinstall ok config-files", []),
    ],
)
def test_dpkg_s_states(status, settled):
    found = apt_output.parse_installed(f"Package: a\nVersion: 1\nStatus: {status}\n")
    assert [package.settled for package in found] == settled


def test_versions_sort_as_package_managers_sort_them():
    ordered = ["535.9-1", "535.10-1~deb12u1", "535.10-1", "535.10-1ubuntu1", "535.10-2", "535.10.01-1"]
    assert sorted(ordered[3:] + ordered[:3], key=version_order) == ordered


@pytest.mark.parametrize(
    ("line", "bears"),
    [
        ("libnvidia-nscq-570-0:570.124.04-1.*", True),
        ("0:libnvidia-nscq-570-570.124.04-1.*", True),
        ("libnvidia-nscq-570", True),
        ("*nvidia*570*", True),
        ("*nvidia*-570.*", True),
        ("libnvidia-nscq-0:580.95.05-1.*", False),
        ("!libnvidia-nscq-570-0:570.148.08-1.*", False),
        ("# libnvidia-nscq-570", False),
        ("", False),
    ],
)
def test_version_locks(line, bears):
    assert dnf_output.lock_bears_on(line, "libnvidia-nscq-570") == bears


def test_a_diverted_file_is_packed_from_where_it_is():
    listed = (
        "/.\n/a\ndiverted by other to: /a.real\n/b\npackage diverts others to: /b.theirs\n/c\nlocally diverted to: /d\n"
    )
    assert parse_file_list(listed) == {"/a": "/a.real", "/b": "/b", "/c": "/d"}


GRUB = """
if [ "${next_entry}" ] ; then
   set default="${next_entry}"
else
   set default="DEFAULT"
fi
function load_video {
  insmod all_video
}
menuentry 'Ubuntu' --class os $menuentry_id_option 'simple' {
    linux /vmlinuz-6.8.0-60-generic root=/dev/sda
}
submenu 'Advanced options' $menuentry_id_option 'advanced' {
    menuentry 'Ubuntu, with Linux 6.8.0-60' $menuentry_id_option 'new' {
        linux /boot/vmlinuz-6.8.0-60-generic
    }
    menuentry 'Ubuntu, with Linux 6.8.0-31' $menuentry_id_option 'old' {
        linux /boot/vmlinuz-6.8.0-31-generic
    }
}
"""


@pytest.mark.parametrize(
    ("default", "environment", "build"),
    [
        ("0", "saved_entry=1>1\nnext_entry=\n", 60),
        ("1>1", "", 31),
        ("Advanced options>Ubuntu, with Linux 6.8.0-31", "", 31),
        ("Ubuntu, with Linux 6.8.0-31", "", 60),
        ("${saved_entry}", "saved_entry=advanced>old\n", 31),
        ("${saved_entry}", "", 60),
        ("0", "next_entry=advanced>old\n", 31),
    ],
)
def test_grub_s_default(default, environment, build):
    assert Menu(GRUB.replace("DEFAULT", default), environment).next().kernel == f"6.8.0-{build}-generic"


@quick
@given(st.lists(st.sampled_from(GRUB.splitlines()) | st.text(max_size=10)), st.text(max_size=20))
def test_a_mangled_grub_menu_gives_one_of_its_kernels_or_none(lines, choice):
    found = Menu("\n".join(lines), f"next_entry={choice}").next().kernel
    assert found in (None, "6.8.0-60-generic", "6.8.0-31-generic")


POLICY = """Package files:
 100 /var/lib/dpkg/status
     release a=now
 600 https://mirror.example/cuda  Packages
     release o=NVIDIA,l=NVIDIA CUDA,c=
     origin mirror.example
 -10 http://vendor.example noble/main amd64 Packages
     release v=24.04,o=Vendor, Inc.,a=noble,c=main,b=amd64
 500 file:/srv/debs ./ Packages
     release c=
Pinned packages:
     a -> 1.0 with priority 1001
"""
INDEXES = {
    "https://mirror.example/cuda  Packages": "NVIDIA",
    "http://vendor.example noble/main amd64 Packages": "Vendor, Inc.",
    "file:/srv/debs ./ Packages": "file:/srv/debs",
}


@quick
@given(some_packages, st.integers(-32768, 32767), st.booleans(), st.sets(st.sampled_from(sorted(INDEXES))))
def test_apt_s_version_tables_are_read_back(packages, priority, installed, indexes):
    assert apt_output.parse_origins(POLICY) == INDEXES
    files = "".join(f"       {priority:4} {index}\n" for index in [*sorted(indexes), "/var/lib/dpkg/status"])
    mark, origins = "***" if installed else "   ", tuple(sorted(INDEXES[index] for index in indexes))
    text = "".join(
        f"{p.label}:\n  Installed: (none)\n  Version table:\n {mark} {p.version} {priority} (phased 5%)\n{files}"
        for p in packages
    )
    listed = [apt_output.Listed(p.label, p.version, installed, priority, origins) for p in packages]
    assert apt_output.parse_policy(text, INDEXES) == listed


@quick
@given(st.dictionaries(st.from_regex(r"[a-z][a-z0-9_.:-]{0,9}", fullmatch=True), st.integers(-5, 200)))
def test_dnf_s_priorities_are_read_back(priorities):
    text = "".join(f"== repo: {r} ==\n[{r}]\ncost = 1\npriority = {n}\nproxy = \n" for r, n in priorities.items())
    assert dnf_output.parse_priorities(text) == priorities


@pytest.mark.parametrize(
    ("line", "banned"),
    [
        ("!libnvidia-ml-3:580.95.05-1.el9.*", True),
        ("!3:libnvidia-ml-580.95.05-1.el9.*", True),
        ("!*nvidia*-580.95.*", True),
        ("!libnvidia-ml-3:580.105.08-1.el9.*", False),
        ("libnvidia-ml-3:580.95.05-1.el9.*", False),
    ],
)
def test_version_bans(line, banned):
    assert dnf_output.is_banned(Package("libnvidia-ml", "x86_64", "3:580.95.05-1.el9"), [line]) == banned
