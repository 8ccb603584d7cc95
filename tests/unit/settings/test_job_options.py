import re
import shlex

import pytest
from ansible_collections.gpufleet.driver.plugins.plugin_utils.settings.job_options import parse_job_options
from hypothesis import given, settings
from hypothesis import strategies as st


@pytest.mark.parametrize(
    ("typed", "options"),
    [
        ([], []),
        ("--comment ops -A ops -pgpu -s", ["--comment=ops", "--account=ops", "--partition=gpu", "--oversubscribe"]),
        ("--comment='two words' --nice 10 --no-kill", ["--comment=two words", "--nice=10", "--no-kill"]),
        (["--comment=Bob's two words", "-t 30"], ["--comment=Bob's two words", "--time=30"]),
        (["--comment", "ops", "--qos=high --mem=4G"], ["--comment=ops", "--qos=high", "--mem=4G"]),
        (['--comment="two words"'], ["--comment=two words"]),
        ('["--comment=a,b", "-C", "ib&h100"]', ["--comment=a,b", "--constraint=ib&h100"]),
        ("--exclusive=user --wait-all-nodes=1", ["--exclusive=user", "--wait-all-nodes=1"]),
        ("--container-image=/x.sqsh", ["--container-image=/x.sqsh"]),
    ],
)
def test_each_option_becomes_one_word(typed, options):
    assert parse_job_options(typed) == options


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("-J mine", "--job-name cannot be set"),
        ("-wgpu2", "--nodelist cannot be set"),
        ("--comment=x --reboot", "--reboot cannot be set"),
        ("--priority=0", "holds the job"),
        ("--nodel=gpu2", "whole name: --nodelist"),
        ("--comm ops", "whole name: --comment"),
        ("-sH", "takes no value"),
        ("-comment=ops", "needs two dashes"),
        ("--comment --qos=high", "lacks its value"),
        ("--account=", "lacks its value"),
        ("--comment=two words", "'words' is no option"),
        ("--comment=a, --qos=b", "stray comma"),
        ("--comment=a,--qos=b", "spaces, not commas"),
        ("--comment=a : --gpus=1", "':' is no option"),
        ("--project x", "--project=VALUE"),
        ("--comment='ops", "no closing quotation"),
        ("--exclusive -s", "contradict"),
        (["-t", 30], "Put it in quotes"),
        ({"comment": "ops"}, "a mapping"),
    ],
)
def test_what_is_unsafe_or_unsure_is_refused(typed, cause):
    with pytest.raises(ValueError, match=cause):
        parse_job_options(typed)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(["-", "--", "=", " ", "'", "A", "s", "H", "comment", "hold", "nice", "x", "\n"])))
def test_whatever_is_accepted_is_in_the_one_form(pieces):
    try:
        options = parse_job_options("".join(pieces))
    except ValueError:
        return
    assert all(re.fullmatch(r"--(?!hold(=|$))[\w-]+(=.+)?", option) for option in options)
    assert parse_job_options(shlex.join(options)) == options
