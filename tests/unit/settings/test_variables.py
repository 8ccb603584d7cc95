import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import (
    ROLES,
    SettingsError,
    read_settings,
    role_options,
)

from tools import variables_page


def read(text, host="gpu1"):
    return read_settings({"inventory_hostname": host, **yaml.safe_load(text)}, lambda value: value)


@pytest.mark.parametrize(
    ("typed", "key", "value"),
    [
        ("driver_update_version: 580", "version", "580"),
        ("driver_update_version: ' r580'", "version", "580"),
        ("driver_update_version: 580.105.08", "version", "580.105.08"),
        ("driver_update_version: '570.10'", "version", "570.10"),
        ("driver_update_max_unavailable: 10 %", "max_unavailable", "10%"),
        ("driver_update_max_unavailable: 4", "max_unavailable", "4"),
        ("driver_update_wait: 'False'", "wait", False),
        ("driver_update_reset: 'yes'", "reset", True),
        ("gpu_check_dcgm_level: '2'", "dcgm_level", 2),
        ("gpu_check_commands: check --gpus 0,1", "commands", ["check --gpus 0,1"]),
        ("gpu_check_user: ''", "user", None),
        ("driver_update_slot: 2h", "slot", 7200),
        ("driver_update_window_start: 06:00", "window_start", "06:00"),
        ("driver_update_nodes: gpu[08-09]", "nodes", ["gpu08", "gpu09"]),
        ("driver_update_job_options: -A ops --comment x", "job_options", ["--account=ops", "--comment=x"]),
        ("driver_update_ignore_reservations: daily, weekly", "ignore_reservations", ["daily", "weekly"]),
        ("driver_update_power_up: on", "power_up", True),
        ("driver_update_slurm_env: SLURM_CONF=/etc/b.conf", "slurm_env", {"SLURM_CONF": "/etc/b.conf"}),
        ("driver_update_slurm_env: {SLURM_CONF: /etc/b.conf}", "slurm_env", {"SLURM_CONF": "/etc/b.conf"}),
        ("driver_update_slurm_env:", "slurm_env", {}),
        ("driver_updates_seen_by_site: 3", "wait", True),
    ],
)
def test_settings_as_people_type_them(typed, key, value):
    assert read(typed)[key] == value


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("driver_update_version: 570.10", "Put it in quotes"),
        ("driver_update_version: latest", "not a driver branch"),
        ("driver_update_version: 580; reboot", "not a driver branch"),
        ("driver_update_max_unavailable: 0", "neither a count"),
        ("driver_update_max_unavailable: 0.1", "neither a count"),
        ("driver_update_max_unavailable: 110%", "neither a count"),
        ("driver_update_wait: perhaps", "driver_update_wait"),
        ("driver_update_slot: 1:30", "driver_update_slot"),
        ("driver_update_slot: 60", "needs a unit"),
        ("driver_update_adoptable_reasons: ['']", "adopt every"),
        ("driver_update_install_tasks: /no/file.yml", "no file"),
        ("driver_update_job_options: [--hold]", "driver_update_job_options: --hold cannot be set"),
        ("driver_update_slurm_env: {SQUEUE_USERS: me}", "would change what Slurm's commands do"),
        ("driver_update_slurm_env: /etc/slurm.conf", "not a mapping"),
        ("driver_update_max_unavailible: 3", "Did you mean driver_update_max_unavailable"),
        ("drive_update_window_end: 4h", "Did you mean driver_update_window_end"),
        ("gpu_check_must_pas: true", "Did you mean gpu_check_must_pass"),
        ("gpu_check_simulated: true", "Did you mean gpu_check_simulate"),
    ],
)
def test_a_bad_setting_is_named(typed, cause):
    with pytest.raises(SettingsError, match=cause):
        read(typed)


def test_slurm_may_know_a_host_by_its_address_or_short_name():
    names = read("ansible_host: gpu7.example.org", host="alias")["slurm_names"]
    assert [name for name in names if name != "alias"] == ["gpu7.example.org", "gpu7"]
    assert "10" not in read("ansible_host: 10.1.2.3")["slurm_names"]


def test_the_roles_own_variables_leave_the_playbooks_settings_alone():
    theirs = """
        gpu_check_settle_timeout: 1s
        gpu_check_scope: read
        gpu_check_baseline: {}
        slurm_eager_conf: /etc/other.conf
        nvidia_driver_version: "590"
        nvidia_driver_timeout: 1s
        nvidia_driver_branch: of another collection's role
    """
    assert read(theirs) == read("{}")
    assert read(theirs)["settle_timeout"] == 300


def test_the_docs_and_the_defaults_are_made_from_the_specs():
    made = variables_page.files()
    assert {path: path.read_text() for path in made} == made, "run `make docs`"


@pytest.mark.parametrize("role", sorted(folder.name for folder in ROLES.iterdir()))
def test_a_roles_defaults_satisfy_its_spec(role):
    defaults, spec = yaml.safe_load((ROLES / role / "defaults/main.yml").read_text()), role_options(role)
    assert ArgumentSpecValidator(spec).validate(defaults).error_messages == []
    assert {name: defaults.get(name) for name in spec} == {name: spec[name].get("default") for name in spec}
