"""The in-process Slurm refuses what it does not model, and its observer can object."""

import pytest

from lab.inprocess import commands
from lab.inprocess.fleet import Fleet

A, B = "gpu001", "gpu002"
DRAIN, RESUME = (f"scontrol update nodename={A} state={state}" for state in ("drain reason=ours", "resume"))


@pytest.fixture
def fleet():
    with Fleet(2) as made:
        yield made


@pytest.mark.parametrize(
    "line",
    [
        "sinfo",
        f"scontrol reboot {A}",
        "scontrol -o show node",
        f"scontrol update nodename={A} state=undrain",
        f"scontrol update nodename={A} features=x",
        f"scontrol create reservation reservationname=r nodes={A} users=root flags=daily starttime=now duration=1",
        "squeue -a -h -o %u",
        "squeue -a -h -p gpu -o %A",
        f"sbatch --no-requeue --nodelist={A} --array=1-3 --wrap=true",
        f"sbatch --nodelist={A} --wrap=true",
        "scancel --user=root",
    ],
)
def test_it_refuses_what_it_does_not_model(fleet, line):
    with pytest.raises(commands.UnknownCommand):
        fleet.command(line)


@pytest.mark.parametrize(
    ("acts", "objection"),
    [
        (["their drain", DRAIN], "on top of the reason 'fan'"),
        (["their drain", RESUME], "on top of the reason 'fan'"),
        (["their reservation", "scontrol delete reservationname=course"], "changed the reservation"),
        (["job", "scancel 1"], "cancelled a user's job"),
        (["job", "reboot"], "met our reboot"),
        ([DRAIN, "reboot", RESUME], "no passed check"),
        ([DRAIN, "reboot", "pass", "crash", RESUME], "no passed check"),
    ],
)
def test_the_observer_objects(fleet, acts, objection):
    others = {
        "their drain": lambda: fleet.drain(A, "fan"),
        "their reservation": lambda: fleet.reserve("course", A),
        "job": lambda: fleet.submit(A),
        "reboot": lambda: fleet.record.note("product", "reboot", A),
        "pass": lambda: fleet.record.note("node", "passed", A, "check"),
        "crash": fleet[A].crash,
    }
    for act in acts:
        assert fleet.observer.objections == []
        others[act]() if act in others else fleet.command(act, "product")
    assert [objection in each for each in fleet.observer.objections] == [True]


def test_the_observer_counts_reservations_that_have_yet_to_start(fleet):
    fleet.command(DRAIN, "product")
    what = f"reservationname=r nodes={B} users=root flags=maint,ignore_jobs"
    fleet.command(f"scontrol create reservation {what} starttime=now+3600 duration=10", "product")
    assert fleet.observer.most_out == 2
