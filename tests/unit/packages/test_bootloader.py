"""The boot loader's steps on a folder, with stand-ins for GRUB's tools. `make test-real-boot` has the real ones."""

import itertools
import os
import subprocess
from collections import namedtuple

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils import storage
from ansible_collections.gpufleet.driver.plugins.module_utils.packages import boot, bootloader, grub
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.commands import Commands
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.grub_menu import Entry, Menu, parse_grubby
from ansible_collections.gpufleet.driver.plugins.module_utils.packages.model import Refusal
from ansible_collections.gpufleet.driver.plugins.module_utils.process import Result
from hypothesis import given, settings
from hypothesis import strategies as st

OLD, NEW, NEWEST = "6.1.0-1", "6.1.0-2", "6.1.0-3"
HEADER = 'if [ "${next_entry}" ] ; then\n   set default="${next_entry}"\nelse\n   set default="%s"\nfi\n'
COUNTING = (
    "### BEGIN /etc/grub.d/08_fallback_counting ###\n    set default=1\n### END /etc/grub.d/08_fallback_counting ###\n"
)
BLOCK = "# GRUB Environment Block\n"
OLD_PATH = f"gnulinux-advanced-u>gnulinux-{OLD}-advanced-u"
quick = settings(max_examples=50, derandomize=True, database=None, deadline=None)


class Killed(BaseException):
    pass


class Node(Commands):
    def __init__(self, root, files):
        super().__init__(60, root)
        self.root, self.probe, self.lives = root, {"abstraction": "", "fs": "ext2"}, -1
        self.write({"proc/cmdline": f"BOOT_IMAGE=(hd0,gpt2)/vmlinuz-{OLD} ro", self.block: BLOCK, **files})
        self.install(OLD)

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(content)

    def install(self, release):
        self.write({f"boot/vmlinuz-{release}": "k" * 10, f"boot/initrd.img-{release}": "i" * 100})
        self.run_hooks(release)

    def setting(self, name, *variables):
        script = f'for file in {self.settings}; do [ ! -e $file ] || . ./$file; done; printf %s "${name}"'
        return subprocess.check_output(["env", *variables, "sh", "-c", script], cwd=self.root, text=True)

    def etc(self):
        return {file: file.read_text() for file in self.root.glob("etc/**/*") if file.is_file()}

    def variables(self):
        return dict(line.split("=", 1) for line in (self.root / self.block).read_text().splitlines()[1:])

    def edit(self, verb, *words):
        variables = {name: value for name, value in self.variables().items() if name not in words}
        variables.update(word.split("=", 1) for word in words if verb == "set")
        self.write({self.block: BLOCK + "".join(f"{name}={value}\n" for name, value in variables.items())})

    def boots(self):
        """The next two."""
        first = boot.next_kernel(self)
        self.edit("unset", "next_entry")
        return first, boot.next_kernel(self)

    def maybe_die(self):
        self.lives -= 1
        if self.lives == -1:
            raise Killed

    def _run(self, argv, cwd):
        self.maybe_die()
        argv, output = list(map(str, argv)), ""
        if argv[0].endswith("-editenv"):
            assert argv[1] == str(self.root / self.block)
            self.edit(*argv[2:])
        elif argv[0].endswith("-probe"):
            output = self.probe[argv[1].partition("=")[2]]
        elif argv[0] in ("env", "grubby"):
            output = self.listing(*argv[1:-1])
        return Result(0, output, "")


class Debian(Node):
    block, settings = "boot/grub/grubenv", "etc/default/grub etc/default/grub.d/*.cfg"

    def __init__(self, root, default="0"):
        super().__init__(root, {"etc/default/grub": f"GRUB_DEFAULT='{default}'\n"})

    def has(self, program):
        return program != "grubby"

    def run_hooks(self, release):
        self.write({"boot/grub/grub.cfg": self.listing()})

    def listing(self, *variables):
        def entry(name, release):
            return f"menuentry 'Debian' $menuentry_id_option 'gnulinux-{name}-u' {{\nlinux /vmlinuz-{release}\n}}\n"

        releases = sorted(grub.images(), reverse=True)
        inner = "".join(entry(f"{each}-{kind}", each) for each in releases for kind in ("advanced", "recovery"))
        header = HEADER % self.setting("GRUB_DEFAULT", *variables).replace("saved", "${saved_entry}")
        submenu = f"submenu 'Advanced' $menuentry_id_option 'gnulinux-advanced-u' {{\n{inner}}}\n"
        return header + entry("simple", releases[0]) + submenu


class El(Node):
    block, settings = "boot/grub2/grubenv", "etc/default/grub etc/sysconfig/kernel"

    def __init__(self, root, kernel="UPDATEDEFAULT=yes\n", default="GRUB_DEFAULT=saved\n"):
        configuration = HEADER % "${saved_entry}" + COUNTING + "insmod blscfg\nblscfg\n"
        files = {"etc/sysconfig/kernel": kernel, "etc/default/grub": default, "boot/grub2/grub.cfg": configuration}
        super().__init__(root, files)

    def has(self, program):
        return True

    def run_hooks(self, release):
        if self.setting("UPDATEDEFAULT") == "yes" or self.setting("GRUB_UPDATE_DEFAULT_KERNEL") == "true":
            self.edit("set", f"saved_entry=m-{release}")

    def listing(self):
        return "".join(
            f'index={index}\nkernel="/boot/vmlinuz-{release}"\nargs="ro"\ntitle="EL ({release})"\nid="m-{release}"\n'
            for index, release in enumerate(sorted(grub.images(), reverse=True))
        )


SITES = {
    "debian": Debian,
    "debian saved": lambda root: Debian(root, "saved"),
    "el": El,
    "el with no last newline": lambda root: El(root, "UPDATEDEFAULT=yes"),
    "el newest by position": lambda root: El(root, "UPDATEDEFAULT=no\n"),
    "el set in grub's file": lambda root: El(root, "", "GRUB_UPDATE_DEFAULT_KERNEL=true\n"),
}


@pytest.fixture(autouse=True)
def private_root(tmp_path, monkeypatch):
    monkeypatch.setattr(grub.host, "ROOT", tmp_path)
    monkeypatch.setattr(boot, "running_kernel", lambda: OLD)


def twice(node, step, *releases):
    result = step(node, *releases)
    node.changed = False
    assert (step(node, *releases), node.changed) == (result, False)
    return result


def codes(findings):
    return [finding.code for finding in findings]


@pytest.mark.parametrize("site", SITES)
def test_a_kernel_is_tried_once_and_accepted_and_the_site_s_rule_is_back(tmp_path, site):
    node = SITES[site](tmp_path)
    before = node.etc()
    assert (bootloader.findings(node, NEW), node.changed) == ([], False)
    twice(node, bootloader.pin, OLD)
    node.install(NEW)
    assert node.boots() == (OLD, OLD)
    twice(node, bootloader.boot_once, NEW, OLD)
    assert node.boots() == (NEW, OLD)
    assert twice(node, bootloader.settle, NEW) == []
    assert (node.boots(), node.etc()) == ((NEW, NEW), before)
    node.install(NEWEST)
    assert node.boots() == (NEWEST, NEWEST)


@pytest.mark.parametrize("site", SITES)
def test_undoing_keeps_the_old_kernel_and_leaves_nothing_once_the_new_is_gone(tmp_path, site):
    node = SITES[site](tmp_path)
    before = node.etc()
    bootloader.pin(node, OLD)
    node.install(NEW)
    bootloader.boot_once(node, NEW, OLD)
    assert codes(twice(node, bootloader.settle, OLD)) == (["boot_default_pinned"] if site == "debian" else [])
    assert node.boots() == (OLD, OLD)
    (tmp_path / f"boot/vmlinuz-{NEW}").unlink()
    assert bootloader.settle(node, OLD) == []
    assert (node.boots(), node.etc()) == ((OLD, OLD), before)


@pytest.mark.parametrize(("default", "installed"), [(OLD_PATH, [NEW]), ("0", [NEW, NEWEST])])
def test_the_pin_stays_where_the_site_s_setting_would_start_another_kernel(tmp_path, default, installed):
    node = Debian(tmp_path, default)
    bootloader.pin(node, OLD)
    for release in installed:
        node.install(release)
    assert codes(twice(node, bootloader.settle, NEW)) == ["boot_default_pinned"]
    node.run_hooks(NEW)
    assert node.boots() == (NEW, NEW)


@pytest.mark.parametrize("site", ["debian", "debian saved", "el", "el newest by position"])
@pytest.mark.parametrize("ending", [NEW, OLD])
def test_a_kill_at_any_point_never_makes_an_untried_kernel_the_default(tmp_path, monkeypatch, site, ending):
    def write(path, content, mode):
        node.maybe_die()
        path.write_bytes(content)

    monkeypatch.setattr(storage, "write_atomically", write)
    for lives in itertools.count():
        monkeypatch.setattr(grub.host, "ROOT", tmp_path / str(lives))
        node = SITES[site](tmp_path / str(lives))
        node.lives, killed = lives, False
        for step, *releases in ((bootloader.pin, OLD), (bootloader.boot_once, NEW, OLD), (bootloader.settle, ending)):
            try:
                step(node, *releases)
            except Killed:
                killed = True
                assert node.boots()[1] in (OLD, releases[-1])
                step(node, *releases)
            if step is bootloader.pin:
                node.install(NEW)
        node.lives = -1
        assert node.boots() == (ending, ending)
        if not killed:
            break
    assert lives > 5


def test_a_kernel_whose_install_did_not_reach_update_grub_gets_its_entry(tmp_path):
    node = Debian(tmp_path)
    node.write({f"boot/vmlinuz-{NEW}": ""})
    bootloader.boot_once(node, NEW, OLD)
    assert node.boots() == (NEW, OLD)


@pytest.mark.parametrize("kind", [Debian, El])
@pytest.mark.parametrize("release", [NEW, "6.1.0", "$(reboot)", ""])
def test_a_kernel_that_is_not_installed_is_refused_with_nothing_changed(tmp_path, kind, release):
    node = kind(tmp_path)
    for step, *releases in (
        (bootloader.pin, release),
        (bootloader.boot_once, release, OLD),
        (bootloader.settle, release),
    ):
        with pytest.raises(Refusal, match="no image"):
            step(node, *releases)
    assert not node.changed


def test_a_later_file_that_overrides_the_pin_is_noticed(tmp_path):
    node = Debian(tmp_path)
    node.write({"etc/default/grub.d/zzzz.cfg": "GRUB_DEFAULT=0\n"})
    before = node.etc()
    with pytest.raises(Refusal, match="does not follow"):
        bootloader.pin(node, OLD)
    assert node.etc() == before


def test_a_failing_update_grub_leaves_no_pin(tmp_path):
    node = Debian(tmp_path)
    before = node.etc()
    node._run = lambda argv, cwd: Result(1, "", "syntax error")
    with pytest.raises(Refusal, match="syntax error"):
        bootloader.pin(node, OLD)
    assert node.etc() == before


def test_a_tool_that_changes_nothing_is_noticed(tmp_path):
    node = El(tmp_path)
    node.install(NEW)
    node.edit = lambda *words: None
    with pytest.raises(Refusal, match=f"would start {NEW}"):
        bootloader.pin(node, OLD)


def test_what_the_site_edits_meanwhile_stays_and_so_does_the_file_s_time(tmp_path):
    node = El(tmp_path)
    file = tmp_path / "etc/sysconfig/kernel"
    os.utime(file, (1, 1))
    bootloader.pin(node, OLD)
    assert file.stat().st_mtime == 1
    file.write_text(file.read_text() + "MAKEDEBUG=no\n")
    bootloader.settle(node, OLD)
    assert file.read_text().split() == ["UPDATEDEFAULT=yes", "MAKEDEBUG=no"]


@pytest.mark.parametrize(
    ("kind", "files", "cause"),
    [
        (Debian, {"proc/cmdline": "initrd=\\loader\\initrd root=/dev/sda2"}, "did not start this boot"),
        (Debian, {"proc/cmdline": f"BOOT_IMAGE=vmlinuz-{OLD} BOOTIF=01-aa"}, "did not start this boot"),
        (El, {"proc/cmdline": f"BOOT_IMAGE=(http,server)/vmlinuz-{OLD}"}, "did not start this boot"),
        (Debian, {"boot/grub/grubenv": "\0" * 1024}, "damaged"),
        (Debian, {"boot/grub/grub.cfg": f"menuentry 'Ours' {{\nlinux /vmlinuz-{OLD}\n}}\n"}, "'Ours'"),
        (El, {"boot/grub2/grub.cfg": HEADER % "0" + "blscfg\n"}, "GRUB_DEFAULT=saved"),
        (El, {"boot/grub2/grub.cfg": HEADER % "${saved_entry}"}, "GRUB_ENABLE_BLSCFG"),
        (El, {"boot/grub2/grub.cfg": HEADER % "0" + "blscfg\nset default=${saved_entry}\n"}, "next_entry"),
    ],
)
def test_nodes_that_cannot_try_a_kernel(tmp_path, kind, files, cause):
    node = kind(tmp_path)
    node.write(files)
    (finding,) = bootloader.findings(node, NEW)
    assert (finding.code, finding.severity, node.changed) == ("boot_loader_unsupported", "fail", False)
    assert cause in finding.message + finding.action


@pytest.mark.parametrize(("gone", "cause"), [("grub/grub.cfg", "no GRUB"), (f"vmlinuz-{OLD}", "no way back")])
def test_missing_files(tmp_path, gone, cause):
    node = Debian(tmp_path)
    (tmp_path / "boot" / gone).unlink()
    assert cause in bootloader.findings(node, NEW)[0].message


@pytest.mark.parametrize(
    "probe", [{"abstraction": "lvm\n"}, {"abstraction": "diskfilter\nmdraid1x\n"}, {"fs": "btrfs\n"}, {"fs": "zfs\n"}]
)
def test_once_is_refused_where_it_would_be_always(tmp_path, probe):
    node = Debian(tmp_path)
    node.probe.update(probe)
    assert codes(bootloader.findings(node, NEW)) == ["boot_once_impossible"]
    node.install(NEW)
    with pytest.raises(Refusal, match="cannot write"):
        bootloader.boot_once(node, NEW, OLD)
    assert not node.changed


def test_room_in_boot(tmp_path, monkeypatch):
    node = Debian(tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda path: namedtuple("Usage", "free")(209))
    assert codes(bootloader.findings(node, NEW)) == ["disk_space_low"]
    node.install(NEW)
    assert bootloader.findings(node, NEW) == []


def test_el_8_with_uefi_keeps_its_files_on_the_efi_partition(tmp_path):
    node = El(tmp_path)
    node.install(NEW)
    (tmp_path / "boot/grub2").rename(tmp_path / "boot/efi")
    (tmp_path / "etc/grub2-efi.cfg").symlink_to("../boot/efi/grub.cfg")
    (tmp_path / "sys/firmware/efi").mkdir(parents=True)
    node.block = "boot/efi/grubenv"
    bootloader.boot_once(node, NEW, OLD)
    assert node.boots() == (NEW, OLD)


words = st.text("ab019.~+-", max_size=12).map("k{}".format)


@quick
@given(st.lists(st.builds(Entry, st.text('id=" (>)', max_size=20), words, words)))
def test_grubby_s_list_is_read_whole(entries):
    text = "".join(
        f'index={index}\nkernel="/boot/vmlinuz-{entry.kernel}"\nargs="id="x" index=3"\n'
        f'title="{entry.title}"\nid="{entry.id}"\n'
        for index, entry in enumerate(entries)
    )
    assert parse_grubby(text) == entries


@quick
@given(st.lists(st.sampled_from(["index=0", 'kernel="/vmlinuz-1"', 'id="a"']) | st.text(max_size=10)))
def test_a_mangled_list_gives_its_kernel_or_none(lines):
    assert {entry.kernel for entry in parse_grubby("\n".join(lines))} <= {None, "1"}


@quick
@given(st.lists(words, min_size=1, max_size=6, unique=True), st.integers(0, 6))
def test_an_entry_s_path_leads_to_it(releases, outside):
    blocks = [f"menuentry 'A' --id {release} {{\nlinux /vmlinuz-{release}\n}}\n" for release in releases]
    menu = Menu(f"{''.join(blocks[:outside])}submenu 'B' --id MORE {{\n{''.join(blocks[outside:])}}}\n", "")
    assert [menu.chosen_by(path).kernel for path, entry in menu.paths() if entry.kernel] == releases
