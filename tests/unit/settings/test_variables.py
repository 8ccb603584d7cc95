import pytest
import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.variables import (
    ROLES,
    SettingsError,
    check_role,
    options,
    read_setting,
    read_settings,
    role_options,
)
from hypothesis import given, settings
from hypothesis import strategies as st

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
        ("driver_update_version: 580.105.08-1", "version", "580.105.08"),
        ("driver_update_version: 3:570.10-1.el9", "version", "570.10"),
        ("driver_update_nodes:", "nodes", None),
        ("driver_update_nodes: [a, 'gpu[1,3]']", "nodes", ["a", "gpu1", "gpu3"]),
        ("driver_update_nodes: a b, c", "nodes", ["a", "b", "c"]),
        ("driver_update_nodes: '[a,b]'", "nodes", ["a", "b"]),
        ("driver_update_nodes: '[1-2]gpu'", "nodes", ["1gpu", "2gpu"]),
        ("driver_update_window_start: 2027-03-06", "window_start", "2027-03-06"),
        ("driver_update_slot: 01:30:00", "slot", 5400),
        ("driver_update_slot: 1:30:00", "slot", 5400),
        ("driver_update_reboot_timeout: 1200", "reboot_timeout", 1200),
        ("driver_update_reboot_timeout: 20s", "reboot_timeout", 20),
        ("driver_update_poll_interval: 2", "poll_interval", 2),
        ("driver_update_flavour: Open", "flavour", "open"),
        ("driver_update_adoptable_reasons:", "adoptable_reasons", []),
        ("driver_update_adoptable_reasons: ''", "adoptable_reasons", []),
        ("driver_update_adoptable_reasons: '[]'", "adoptable_reasons", []),
        ("driver_update_adoptable_reasons: ['a, b', c]", "adoptable_reasons", ["a, b", "c"]),
        ("driver_update_adoptable_reasons: 'ticket #12'", "adoptable_reasons", ["ticket #12"]),
        ("gpu_check_commands: 'a ; b # c'", "commands", ["a ; b # c"]),
        ("{}", "adoptable_reasons", ["Kill task failed"]),
        ("""gpu_check_commands: '["/bin/true", "a b"]'""", "commands", ["/bin/true", "a b"]),
        ("""gpu_check_commands: "[ 'a', 'b' ]" """, "commands", ["a", "b"]),
        ("gpu_check_commands: '[ -e /x ]'", "commands", ["[ -e /x ]"]),
        ("""gpu_check_commands: '[ "$A" = "b" ]'""", "commands", ['[ "$A" = "b" ]']),
        ("gpu_check_commands: '[[ -e /x ]] && y'", "commands", ["[[ -e /x ]] && y"]),
        ("""gpu_check_devices: '["0000:07:00.0"]'""", "devices", ["00000000:07:00.0"]),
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
        ("driver_update_nodes: ''", "it is empty"),
        ("driver_update_nodes: ' '", "it is empty"),
        ("driver_update_nodes: []", "names no node"),
        ("driver_update_nodes: ['']", "names no node"),
        ("driver_update_nodes: ','", "names no node"),
        ("driver_update_nodes: '[]'", "names no node"),
        ("driver_update_nodes: gpu[]", "not a range"),
        ("driver_update_nodes: no", "Put it in quotes"),
        ("driver_update_window_end: ''", "it is empty"),
        ("driver_update_reservation: ''", "it is empty"),
        ("driver_update_wait: ''", "it is empty"),
        ("driver_update_version: 580-open", "not a driver branch"),
        ("driver_update_reboot_timeout: 20", "20m or 20s"),
        ("gpu_check_timeout: '10'", "10m or 10s"),
        ("driver_update_slot: '01:30'", "hours and minutes, or"),
        ("driver_update_max_unavailable: 1 0", "neither a count"),
        ("driver_update_job_account: 0123", "a number: 83. Put it in quotes"),
        ("driver_update_reservation: 2027-03-06", "a date"),
        ("driver_update_job_qos: on", "true or false"),
        ("driver_update_adoptable_reasons: A, B", "one entry or several"),
        ("driver_update_adoptable_reasons: [NHC: ecc]", "a mapping"),
        ("driver_update_state_dir: '/srv/state # shared'", "ends in a comment"),
        ("driver_update_nodes: 'a  # b'", "ends in a comment"),
        ("driver_update_adoptable_reasons: 'Kill task failed #usual'", "ends in a comment"),
        ("{driver_update_job_options: -p a, driver_update_job_partition: b}", "Keep one"),
        ("gpu_check_commands: |\n  a\n  b", "one entry or several"),
        ("""gpu_check_commands: '["/bin/true"'""", "begins like a list"),
        ("gpu_check_devices: [0000:07:00.0]", "Put it in quotes"),
        ("gpu_check_dcgm_level: yes", "not a whole number"),
        ("driver-update-nodes: a", "Did you mean driver_update_nodes"),
        ("driver_update: {nodes: a}", "not nested"),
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


@pytest.mark.parametrize("role", sorted(folder.name for folder in ROLES.iterdir()))
def test_every_setting_has_a_reader(role):
    for name in role_options(role):
        with pytest.raises(SettingsError, match=name):
            read_setting(name, [[{"neither": None}]])


@pytest.mark.parametrize(
    ("role", "typed", "cause"),
    [
        ("gpu_check", "gpu_check_comands: [a]", "Did you mean gpu_check_commands"),
        ("nvidia_driver", "nvidia_driver_timeout: 30", "needs a unit"),
        ("slurm_eager", "slurm_eager_state: off", "Put it in quotes"),
    ],
)
def test_a_role_that_stands_alone_minds_only_its_own_settings(role, typed, cause):
    others = {f"{role}_result": {}, "driver_update_nodes": ""}
    check_role(role, others, lambda value: value)
    with pytest.raises(SettingsError, match=cause):
        check_role(role, {**others, **yaml.safe_load(typed)}, lambda value: value)


TEXT = st.text("[]{}'\",:=-~/ \n\x00a1%", max_size=8)
VALUES = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.dates(), TEXT),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(VALUES)
def test_any_value_is_read_or_refused_by_name_and_only_null_selects_every_node(value):
    for name in options():
        try:
            result = read_setting(name, value)
        except SettingsError as error:
            assert str(error).startswith(name)
        else:
            assert result or value is None or name != "driver_update_nodes"


@pytest.mark.parametrize(
    ("variables", "typed", "message"),
    [
        ({"_driver_update_purpose": "rollback"}, ["driver_update_version=570"], "rollback.yml takes no"),
        ({"_driver_update_purpose": "certify"}, ["driver_update_kernel=latest"], "certify.yml takes no"),
        ({"driver_update_hardware_changed": True}, [], "Name them with -l"),
        ({"driver_update_kernel": "latest", "driver_update_install_tasks": __file__}, [], "needs our package"),
        ({"driver_update_soak": 12}, [], "needs a unit"),
        ({"driver_update_soak": ""}, [], "it is empty"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(variables, typed, message):
    with pytest.raises(SettingsError, match=message):
        read_settings({"inventory_hostname": "gpu1", **variables}, lambda value: value, typed)


def test_another_content_of_the_change_tasks_is_another_target(tmp_path):
    targets = set()
    for content in ("flash 1", "flash 1", "flash 2"):
        (tmp_path / "change.yml").write_text(content)
        targets.add(read(f"driver_update_version: 580\ndriver_update_change_tasks: {tmp_path}/change.yml")["target"])
    assert len(targets) == 2
