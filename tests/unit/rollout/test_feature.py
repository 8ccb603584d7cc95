"""driver_update_feature, on the in-process Slurm."""

import random
import re
import subprocess

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils import storage
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.feature import parse_pattern
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm import features
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import SettingsError, read_setting

from tests.unit.rollout.words import HOUR, MINUTE, NEW, OLD, A, B

BRANCH = "nvidia{branch}"


def shown(fleet):
    assert all(node.features == node.active_features for node in fleet.slurm.nodes.values())
    return [",".join(node.features) for node in fleet.slurm.nodes.values()]


def configure(fleet, *names):
    for node in fleet.slurm.nodes.values():
        node.configured_features = names
    fleet.slurm.reconfigure()


def restart(fleet):
    fleet.slurm.stop()
    fleet.slurm.start()


@pytest.mark.parametrize(
    ("pattern", "old", "new"), [(BRANCH, "nvidia570", "nvidia580"), ("d{version}", "d" + OLD, "d" + NEW)]
)
def test_updated_and_waiting_nodes_have_theirs_beside_the_sites(new_fleet, pattern, old, new):
    fleet = new_fleet(2)
    configure(fleet, "ib", "nvidia_h100")
    fleet[A].set_fault("ddp_lazy", "570")
    fleet.submit(B, seconds=HOUR, minutes=90)
    assert fleet.play(feature=pattern, wait=False).outcomes == ["updated", "waiting"]
    assert shown(fleet) == [f"ib,nvidia_h100,{new}", f"ib,nvidia_h100,{old}"]


@pytest.mark.parametrize(("fault", "wanted"), [("ddp_lazy", "nvidia570"), (None, "nvidia580")])
def test_it_is_right_when_the_first_job_starts_wherever_a_run_is_killed(new_fleet, fault, wanted):
    def trial(kill_at_write):
        fleet, at_start = new_fleet(), []
        if fault:
            fleet[A].set_fault(fault, "580")
        fleet.when("install", A, lambda: fleet.submit(A))
        fleet.record.listeners.append(lambda e: (e.kind, e.by) == ("start", "user") and at_start.extend(shown(fleet)))
        run = fleet.play(feature=BRANCH, kill_at_write=kill_at_write)
        assert not fleet.play(feature=BRANCH).error
        fleet.clock.advance(MINUTE)
        assert (at_start, len(fleet.slurm.triggers)) == ([wanted], 2), kill_at_write
        return run.writes

    for write in range(0, trial(None), 11):
        trial(write)


@pytest.mark.parametrize("upset", [restart, lambda fleet: fleet.slurm.reconfigure()])
def test_slurm_restores_it_with_no_run_going_and_keeps_what_the_site_has_added(new_fleet, release, upset):
    fleet = new_fleet(release=release)
    fleet.play(feature=BRANCH)
    fleet.slurm.nodes[A].configured_features = ("new",)
    upset(fleet)
    fleet.clock.advance(20)
    assert shown(fleet) == ["new,nvidia580"]


def test_it_follows_a_certification_and_a_rollback(fleet):
    for playbook, wanted in (("certify", "nvidia570"), ("update", "nvidia580"), ("rollback", "nvidia570")):
        fleet.play(playbook, **({"feature": BRANCH} if playbook == "certify" else {}))
        assert shown(fleet) == [wanted]


def test_a_feature_that_the_site_has_made_inactive_stays_so(fleet):
    fleet.command(f"scontrol update nodename={A} AvailableFeatures=ib,mig ActiveFeatures=ib")
    fleet.play(feature=BRANCH)
    node = fleet.slurm.nodes[A]
    assert (node.features, node.active_features) == (("ib", "mig", "nvidia580"), ("ib", "nvidia580"))


def test_a_node_that_was_changed_and_never_seen_again_has_none(fleet):
    fleet[A].set_fault("no_boot")
    assert fleet.play(feature=BRANCH).outcomes == ["held"]
    assert shown(fleet) == [""]
    fleet[A].repair("no_boot")
    fleet.clock.advance(HOUR)
    assert fleet.play(feature=BRANCH, reset=True).outcomes == ["updated"]
    assert shown(fleet) == ["nvidia580"]


def test_a_node_whose_install_could_not_begin_keeps_its_own(fleet):
    fleet[A].set_fault("package_lock")
    assert (fleet.play(feature=BRANCH).outcomes, shown(fleet)) == (["refused"], ["nvidia570"])


def test_a_run_without_the_setting_keeps_it_true_until_it_is_removed(fleet):
    configure(fleet, "ib")
    fleet.play(feature=BRANCH, version="570")
    assert shown(fleet) == ["ib,nvidia570"]
    fleet.play()
    assert shown(fleet) == ["ib,nvidia580"]
    fleet.play(feature="driver{branch}")
    assert shown(fleet) == ["ib,driver580"]
    writes = fleet.play(feature="driver{branch}").writes
    fleet.play(feature="remove")
    assert (writes, shown(fleet), fleet.slurm.triggers) == (0, ["ib"], {})
    assert not list(fleet.host.folder.parent.glob("*-features/*"))


@pytest.mark.parametrize("options", [{}, {"feature": BRANCH, "check_mode": True}, {"feature": "remove"}])
def test_nothing_is_set_up_unasked_or_in_check_mode(fleet, options):
    assert not fleet.play(**options).error
    assert (shown(fleet), fleet.slurm.triggers, list(fleet.host.folder.parent.glob("*-features"))) == ([""], {}, [])


@pytest.mark.parametrize("check_mode", [False, True])
def test_what_cannot_be_kept_true_is_refused_before_anything_is_changed(fleet, check_mode):
    configure(fleet, "nvidia570")
    run = fleet.play(feature=BRANCH, check_mode=check_mode)
    assert (f"{A} has the feature nvidia570" in run.error, "slurm.conf" in run.error, run.writes) == (True, True, 0)
    configure(fleet)
    fleet.slurm.config["NodeFeaturesPlugins"] = "node_features/helpers"
    run = fleet.play(feature=BRANCH, check_mode=check_mode)
    assert ("NodeFeaturesPlugins" in run.error, run.writes) == (True, 0)


def test_a_trigger_that_cannot_be_set_is_refused(fleet):
    fleet.slurm.config["SlurmUser"] = "slurm(64030)"  # who is unknown on this host
    assert "the machine that runs slurmctld" in fleet.play(feature=BRANCH).error
    assert (fleet.changes(A), shown(fleet)) == ([], [""])


@pytest.mark.parametrize(
    "pattern", ["nvidia", "{branch}", "a,b{branch}", "a {branch}", "a{brunch}{branch}", "a|{version}"]
)
def test_a_bad_pattern_is_refused_with_the_settings(pattern):
    with pytest.raises(SettingsError, match="driver_update_feature"):
        read_setting("driver_update_feature", pattern)


def test_an_accepted_pattern_gives_a_name_with_none_of_slurms_operators():
    dice, accepted = random.Random(1), 0
    for _round in range(2000):
        pattern = "".join(
            dice.choices([*"nv_-.", *"nv1,&|[*( {}\n=", "{branch}", "{version}"] * 2, k=dice.randint(1, 4))
        )
        try:
            name = features.feature_name(parse_pattern(pattern), NEW)
        except ValueError:
            continue
        accepted += 1
        assert re.fullmatch(r"[\w.-]*580[\w.-]*", name)
    assert accepted > 20


def test_the_triggers_program_stands_alone(tmp_path):
    program, scontrol = tmp_path / features.PROGRAM, tmp_path / "scontrol"
    program.write_bytes(features.program())
    node = "NodeName=a State=IDLE AvailableFeatures=ib,n570 ActiveFeatures=ib,n570"
    scontrol.write_text(f'#!/bin/sh\n[ "$1" = update ] && echo "$*" >{tmp_path}/told\necho {node}\n')
    for file in (program, scontrol):
        file.chmod(0o755)
    table = features.Table("n{branch}", str(tmp_path), {"a": (0, NEW)}, ["n570", "n580"])
    storage.save(tmp_path / features.TABLE, features.FORMAT, vars(table))
    subprocess.run([program, "reconfig"], env={}, cwd="/", check=True)
    assert (tmp_path / "told").read_text() == "update nodename=a AvailableFeatures=ib,n580 ActiveFeatures=ib,n580\n"
