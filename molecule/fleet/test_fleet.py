BUDGET = 3


def test_the_budget_holds_with_the_controller_dead(run):
    reservations, most_out = map(int, run("killed")["stdout"].split())
    assert reservations >= 2
    assert 1 <= most_out <= BUDGET


def test_a_bad_driver_stops_after_one_node(run, observer):
    assert run("bad")["rc"] != 0
    assert "rolled_back" in run("bad")["stdout"]
    assert len(observer.nodes_that_ran("590")) == 1


def test_the_good_driver_reaches_every_node(run, observer, slurm):
    assert run("busy")["rc"] == run("good")["rc"] == 0
    assert len(observer.nodes_that_ran("580")) == 6
    assert "gpufleet" not in slurm("scontrol show reservation; sinfo -R")


def test_no_job_was_killed(observer):
    assert len(observer.user_jobs) > 30
    assert observer.harmed_jobs() == []


def test_no_job_started_on_an_unaccepted_node(observer):
    assert len(observer.taken) >= 7
    assert observer.jobs_on_unaccepted_nodes() == []


def test_the_budget_was_used_and_never_exceeded(observer):
    assert observer.most_out_at_once() == BUDGET


def test_short_jobs_were_backfilled_on_reserved_nodes(observer):
    assert observer.backfilled_jobs()
