import subprocess

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.gate.command_lines import needs
from hypothesis import given, settings
from hypothesis import strategies as st


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("A=1 '/opt/my checks/ib' -v 2>&1 | grep ';' && tool", ["/opt/my checks/ib", "grep", "tool"]),
        ("/bin/a,/bin/b", ["/bin/a,/bin/b"]),
        ('["/bin/true"]', ["/[/bin/true]"]),
        ("mkdir /tmp/x && cd /tmp/x", ["mkdir", "cd"]),
        ("[ -d /x ] && tool", ["[", "tool"]),
        ("timeout 60 /opt/check", ["timeout", "/opt/check"]),
        ("cd /opt && python3 ./check.py", ["cd", "/opt", "python3", "/opt/check.py"]),
        ("module load x && tool && /opt/check", ["module", "/opt/check"]),
        ("PATH=/opt/bin tool", []),
        ("mount /x && /x/check", ["mount"]),
        ("test ! -x /opt/a || /opt/a", ["test"]),
        ("if true; then tool; fi", []),
        ("$CHECK; tool", []),
        ("echo $(a; b) # c; d", ["echo"]),
        ("cat <<END\ntext\nEND", ["cat"]),
    ],
)
def test_what_a_line_surely_needs(line, names):
    assert [need.name for need in needs(line)] == names


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["true", "echo", " ", " ", "'a;b'", '"a|b"', "\\;", ";", "&&", "|", "\n", "X=1 "])))
def test_no_program_is_asked_for_that_the_shell_would_not_run(pieces):
    line = "".join(pieces)
    ran = subprocess.run(["bash", "-c", line], capture_output=True, stdin=subprocess.DEVNULL)
    if ran.returncode == 0 and not ran.stderr:
        assert {need.name for need in needs(line)} <= {"true", "echo"}
