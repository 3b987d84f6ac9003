"""Each role's jobs, and each workflow, are a source of their own, which no other can crowd out."""

from tests.jobs import Gate, call, column, due_job, results
from tests.support import wait_for

ONE_STEP = "SELECT pgrelay.schedule_workflow('quick', 'manual', ARRAY[pgrelay.step('one', 'SELECT 1')])"
QUICK_RUNS = "SELECT status FROM pgrelay.workflow_runs WHERE name = 'quick'"


def test_three_users_sleeping_jobs_leave_an_admins_job_and_workflow_their_workers(db, processor, login):
    gate = Gate(db)
    for user in [login("pgrelay_user") for _ in range(3)]:
        db.execute(f"GRANT {user.info.user} TO pgrelay")
        for n in range(20):
            call(user, "schedule_once", f"{user.info.user} {n}", "2020-01-01", Gate.WAIT, detached=n % 2 == 0)
    processor("--detached-workers", 8)
    gate.reached(12)
    db.execute(ONE_STEP)
    call(db, "start_workflow", "quick")
    assert results(db, due_job(db))[0].status == "ok"
    wait_for(lambda: column(db, QUICK_RUNS) == ["ok"])


def test_an_admins_fan_out_leaves_room_for_another_workflow(db, processor):
    gate = Gate(db)
    fan_out = "pgrelay.step('each', %s, p_for_each := 'SELECT generate_series(1, 50)', p_max_parallel := 50)"
    db.execute(f"SELECT pgrelay.schedule_workflow('wide', 'manual', ARRAY[{fan_out}])", [Gate.WAIT])
    call(db, "start_workflow", "wide")
    processor("--detached-workers", 8)
    gate.reached(7)
    db.execute(ONE_STEP)
    call(db, "start_workflow", "quick")
    wait_for(lambda: column(db, QUICK_RUNS) == ["ok"])
