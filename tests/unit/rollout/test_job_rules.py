"""The texts are as Slurm 22.05 prints them. tests/lab/site shows that the real one agrees with the verdicts."""

import random

import pytest
from ansible_collections.gpufleet.driver.plugins.module_utils.rollout.job_rules import Rules, hindrances
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm import accounting, parse
from ansible_collections.gpufleet.driver.plugins.module_utils.slurm.sbatch import JobRequest

[NODE] = parse.parse_nodes(
    "NodeName=n1\n   CPUEfctv=64 CPUTot=66\n   Gres=gpu:h100:4(S:0),gpu:h100:4(S:1)\n"
    "   RealMemory=9000 MemSpecLimit=808\n   State=IDLE\n"
)


def row(columns, **cells):
    return "|".join(cells.get(name, "") for name in columns) + "\n"


def cause(partition="", user=(), account=(), qos=(), other_qos=(), options=(), limits_bind=True, nest=True):
    def association(**cells):
        return accounting.parse_associations(row(accounting.ASSOCIATION_COLUMNS, **cells))[0]

    known = accounting.Accounting(
        "ops",
        [association(Account="ops", QOS="admin,normal", **dict(user))],
        {"ops": association(Account="ops", ParentName="staff"), "staff": association(Account="staff", **dict(account))},
        accounting.parse_qos(
            row(accounting.QOS_COLUMNS, Name="normal", **dict(qos))
            + row(accounting.QOS_COLUMNS, Name="part", **dict(other_qos))
        ),
    )
    found = parse.parse_partitions(f"PartitionName=gpu\n   {partition} State=UP\n")["gpu"]
    request = JobRequest("n1", NODE.gres, 7, site_options=options)
    return next((each.cause for each in hindrances(request, NODE, found, Rules(known, limits_bind, nest))), None)


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ({"partition": "State=INACTIVE"}, "it is INACTIVE"),
        ({"partition": "MaxTime=00:05:00"}, "its MaxTime is 5 min, and the job asks for 7"),
        ({"partition": "MinNodes=2"}, "its MinNodes is 2"),
        ({"partition": "AllowAccounts=physics"}, "it is closed to the account ops"),
        ({"partition": "AllowAccounts=staff", "nest": False}, "it is closed to the account ops"),
        ({"partition": "DenyAccounts=ml,Staff"}, "it is closed to the account ops"),
        ({"partition": "AllowQos=admin"}, "it is closed to the QOS normal"),
        ({"partition": "DenyQos=normal"}, "it is closed to the QOS normal"),
        ({"qos": {"MaxTRESPU": "gres/gpu=4"}}, "the QOS normal has MaxTRESPU gres/gpu=4, and the job needs 8"),
        ({"qos": {"MaxTRES": "gres/gpu:h100=4"}}, "gres/gpu:h100=4, and the job needs 8"),
        ({"qos": {"MaxTRESPerNode": "cpu=32"}}, "cpu=32, and the job needs 64"),
        ({"qos": {"GrpTRES": "mem=4G"}}, "mem=4096, and the job needs 8192"),
        ({"qos": {"MaxWall": "00:05:00"}}, "minutes=5, and the job needs 7"),
        ({"user": {"MaxJobs": "0"}}, "association with ops has MaxJobs jobs=0"),
        ({"account": {"GrpTRES": "gres/gpu=2"}}, "the account staff has GrpTRES"),
        ({"partition": "QoS=part", "other_qos": {"MaxWall": "00:01:00"}, "qos": {"MaxWall": "01:00:00"}}, "QOS part"),
    ],
)
def test_what_keeps_the_job_pending_for_ever(site, expected):
    assert expected in cause(**site)


@pytest.mark.parametrize(
    "site",
    [
        {"partition": "MaxTime=UNLIMITED AllowAccounts=ALL AllowQos=ALL QoS=N/A"},
        {"partition": "MaxTime=00:05:00", "options": ["--time=5"]},
        {"partition": "MaxTime=00:05:00", "qos": {"Flags": "DenyOnLimit,PartitionTimeLimit"}},
        {"partition": "AllowAccounts=staff"},
        {"qos": {"MaxTRESPU": "gres/gpu=4"}, "limits_bind": False},
        {"qos": {"MaxTRESPU": "gres/gpu=8,gres/gpu:a100=0,mem=8G,cpu=64,billing=1"}},
        {"qos": {"MaxTRES": "cpu=8,mem=1G"}, "options": ["--oversubscribe", "--mem=1024"]},
        {"qos": {"MaxWall": "1-00:00:00", "MaxJobsPU": "1"}, "user": {"MaxWall": "00:01:00", "MaxJobs": "0"}},
        {
            "partition": "QoS=part",
            "other_qos": {"MaxWall": "00:01:00"},
            "qos": {"MaxWall": "01:00:00", "Flags": "OverPartQOS"},
        },
    ],
)
def test_what_does_not(site):
    assert cause(**site) is None


@pytest.mark.parametrize(
    ("site_options", "has", "lacks"),
    [
        ([], ["--gres=gpu:h100:8", "--exclusive", "--mem=0"], ["--cpus-per-task=16"]),
        (["--oversubscribe"], ["--cpus-per-task=16"], ["--exclusive", "--oversubscribe"]),
        (["--gpus=8", "--mem-per-gpu=1G"], ["--gpus=8"], ["--gres=gpu:h100:8", "--mem=0"]),
        (["--gres=tmp:10G"], ["--gres=gpu:h100:8,tmp:10G"], []),
        (["--gres=gpu:8", "--time=2", "--comment=a=b c"], ["--gres=gpu:8", "--comment=a=b c"], ["--time=7"]),
    ],
)
def test_the_sites_options_go_over_ours(site_options, has, lacks):
    arguments = set(JobRequest("n1", NODE.gres, 7, cpus=16, site_options=site_options).arguments())
    assert (set(has) - arguments, set(lacks) & arguments) == (set(), set())


def test_a_time_limit_is_read_in_each_of_slurms_forms():
    draw = random.Random(1).randrange
    for _case in range(200):
        d, h, m, s = draw(9), draw(24), draw(60), draw(60)
        up = bool(s)
        forms = {
            f"{m}": m,
            f"{m}:{s:02}": m + up,
            f"{h}:{m:02}:{s:02}": 60 * h + m + up,
            f"{d}-{h}": 60 * (24 * d + h),
            f"{d}-{h:02}:{m:02}": 60 * (24 * d + h) + m,
            f"{d}-{h:02}:{m:02}:{s:02}": 60 * (24 * d + h) + m + up,
        }
        assert {text: parse.minutes(text) for text in forms} == forms


def test_the_parsers_raise_nothing_but_value_errors_on_damaged_text():
    chance = random.Random(2)
    samples = {
        accounting.parse_qos: "normal|DenyOnLimit|1-02:03:00|4|mem=1.50T|cpu=4|||2|gres/gpu=1,mem=2G|\n",
        accounting.parse_associations: "ops||root|admin,normal||00:03:00|||cpu=4||gres/gpu:h100=1\n",
        parse.parse_partitions: "PartitionName=a\n   AllowAccounts=b MaxTime=2-00:00:00 MinNodes=0 State=UP\n",
    }
    for parser, text in samples.items():
        assert parser(text)
        refused = 0
        for _case in range(500):
            at = chance.randrange(len(text))
            try:
                parser(
                    text[:at] + chance.choice(["", "|", "=", "\n", "x", "-", "²"]) + text[at + chance.randrange(3) :]
                )
            except ValueError:
                refused += 1
        assert 0 < refused < 500


def test_a_reservation_without_an_end_lasts_for_ever():
    [found] = parse.parse_reservations(
        "ReservationName=a StartTime=5 EndTime=Unknown\n   Nodes=n1 CoreCnt=2 Flags=SPEC_NODES,TIME_FLOAT\n"
    )
    assert (found.end >= 2**32 - 1, found.cores, found.flags) == (True, 2, {"SPEC_NODES", "TIME_FLOAT"})
