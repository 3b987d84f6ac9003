"""Each scenario starts and ends with a quiet cluster, and yields what it checked.

The containers share the host's clock, so times from different nodes can be compared here.
"""

import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from verification.cluster.site import Node, Site, command, wait_for

EVENTS_PER_NODE = 1000
ADOPTION_LIMIT_SECONDS = 30
# Well past the default silence of 15 seconds.
LONG_ENOUGH_TO_ADOPT_SECONDS = 22


class Check(NamedTuple):
    claim: str
    holds: bool
    seen: object


def register_channels(site: Site) -> None:
    register = "SELECT pgrelay.register_channel(%s, 'sql', 'SELECT public.mark($1)', p_node_restricted := %s)"
    site.nodes[0].rows(register, "work", False)
    site.nodes[1].rows(register, "local", True)
    _await_agreement(site)


def steady(site: Site, mode: str) -> Iterator[Check]:
    set_mode(site, mode, leader="b")
    expected = {}
    for node, following in zip(site.nodes, site.nodes[1:] + site.nodes[:1], strict=True):
        home = "b" if mode == "leader" else node.name
        assigned = "b" if mode == "leader" else following.name
        job, event = f"{mode} job {node.name}", f"{mode} event {node.name}"
        _every_second(node, f"{job} sql")
        _every_second(node, f"{job} channel", "work", assigned)
        _every_second(node, f"{job} pinned", "local", following.name)
        node.rows(
            "SELECT pgrelay.schedule_job(%s, '2 seconds', p_channel := 'pg_relay.health')",
            f"{mode} {node.name}",
        )
        expected |= {f"{job} sql": home, f"{job} channel": assigned, f"{job} pinned": following.name}
        expected |= dict.fromkeys(_notify(node, f"{event} plain", EVENTS_PER_NODE - 320), home)
        expected |= dict.fromkeys(_notify(node, f"{event} keyed", 20, key="k"), home)
        expected |= dict.fromkeys(_notify(node, f"{event} assigned", 200, to=assigned), assigned)
        expected |= dict.fromkeys(
            _notify(node, f"{event} pinned", 100, "local", following.name), following.name
        )

    def every_job_has_run() -> bool:
        runs = Counter(effect.what for effect in site.effects(f"{mode} job %"))
        return len(runs) == 9 and min(runs.values()) >= 5

    wait_for("five runs of every job", every_job_has_run)
    yield at_rest(site)

    events, runs = site.effects(f"{mode} event %"), site.effects(f"{mode} job %")
    yield _once_each(events, 3 * EVENTS_PER_NODE)
    yield _no_occurrence_twice(runs)
    astray = [effect for effect in events + runs if effect.node != expected[effect.what]]
    yield Check("each ran on its home node", not astray, f"{len(astray)} elsewhere")
    counts = site.nodes[0].rows(
        """SELECT sum(run_count) AS launched, sum((SELECT count(*) FROM pgrelay.log
                                                   WHERE queue_id = q.id AND status = 'ok')) AS audited
           FROM pgrelay.queue AS q WHERE job_name LIKE %s""",
        f"{mode} job %",
    )[0]
    seen = f"{counts.launched} launched, {len(runs)} ran, {counts.audited} audited"
    yield Check("every launch ran and was audited", counts.launched == len(runs) == counts.audited, seen)
    snapshots = site.nodes[2].value("SELECT array_agg(DISTINCT node) FROM pgrelay.health_snapshot")
    yield Check("each node took its own health snapshots", snapshots == ["a", "b", "c"], snapshots)


def killed(site: Site, mode: str) -> Iterator[Check]:
    set_mode(site, mode, leader="b")
    victim, survivors = site.named("b"), site.without(site.named("b"))
    job, slow, pinned = (f"killed {mode} {kind}" for kind in ("job", "slow", "pinned"))
    _every_second(victim, job)
    _every_second(victim, pinned, "local")
    _start_long_run(victim, slow)
    _await_seen_running(site, slow)
    wait_for("the jobs to run", lambda: victim.effects(job) and victim.effects(pinned))

    killed_at = _now(victim)
    victim.kill()
    waiting = _notify(survivors[0], f"killed {mode} event", 50, to="b")
    _notify(survivors[0], f"killed {mode} waits", 1, "local", "b")
    heir = wait_for("adoption", lambda: next((node for node in survivors if node.effects(job)), None))
    wait_for("more runs", lambda: len(heir.effects(job)) >= 4 and heir.effects(slow))
    runs = heir.effects(job)
    delay = (runs[0].at - killed_at).total_seconds()
    yield Check(
        "its jobs continue within 30 s", delay < ADOPTION_LIMIT_SECONDS, f"{delay:.1f} s, on {heir.name}"
    )
    ran_on = [node.name for node in survivors if node.effects(job) or node.effects(slow)]
    yield Check("on one survivor", ran_on == [heir.name], ran_on)
    catching_up = [run for run in runs if (runs[0].at - run.scheduled_for).total_seconds() > 2]
    yield Check("with one catch-up run", len(catching_up) == 1, len(catching_up))
    statuses = [row.status for row in heir.rows("SELECT status FROM pgrelay.scheduled_job_runs(%s)", slow)]
    yield Check("the run in flight fires again", statuses == ["running", "interrupted"], statuses)
    strays = [
        effect
        for node in survivors
        for what in (pinned, f"killed {mode} waits%")
        for effect in node.effects(what)
    ]
    yield Check("its pinned rows wait", not strays and heir.home_of(pinned) == "b", f"{len(strays)} ran")
    if mode == "leader":
        leaders = [node.value("SELECT leader FROM pgrelay.configure_cluster()") for node in survivors]
        yield Check("the heir becomes the leader", leaders == [heir.name] * 2, leaders)

    revived_at = _now(heir)
    victim.revive()
    site.await_health()
    wait_for(
        "the pinned rows",
        lambda: _since(victim, pinned, revived_at) and victim.effects(f"killed {mode} waits%"),
    )
    yield at_rest(site)
    relaunched = _since(victim, job, revived_at) + _since(victim, slow, revived_at)
    yield Check(
        "back, it runs its pinned rows and nothing adopted", not relaunched, f"{len(relaunched)} runs"
    )
    yield _once_each(site.effects(f"killed {mode} event%"), len(waiting))
    audits = heir.value(
        "SELECT count(*) FROM pgrelay.log WHERE job_name = %s AND status = 'interrupted'", slow
    )
    yield Check("the lost run is audited once", audits == 1, audits)


def cut_off(site: Site) -> Iterator[Check]:
    island, others = site.named("a"), site.without(site.named("a"))
    _every_second(island, "cut job")
    _every_second(island, "cut channel job", "work")
    _every_second(island, "cut pinned", "local")
    for name in ("cut paused", "cut withdrawn", "cut manual"):
        island.rows("SELECT pgrelay.schedule_job(%s, '1 day', %s, 'work')", name, name)
    _start_long_run(island, "cut slow")
    _await_seen_running(site, "cut slow")

    cut_at = _now(island)
    site.cut(island, *others)
    island.rows("SELECT pgrelay.pause_job('cut paused'), pgrelay.unschedule_job('cut withdrawn')")
    before_fence = _notify(island, "cut event early", 50)
    wait_for("the fence", lambda: island.value("SELECT node_state = 'fenced' FROM pgrelay.health()"))
    after_fence = _notify(island, "cut event late", 500)
    island.rows("SELECT pgrelay.run_job_now('cut manual')")
    _notify(island, "cut local event", 1, "local")

    heir = wait_for("adoption", lambda: next((node for node in others if node.effects("cut job")), None))
    adopted_at = heir.effects("cut %job")[0].at
    wait_for(
        "a pinned run", lambda: _since(island, "cut pinned", adopted_at) and island.effects("cut local %")
    )
    stopped_at = island.effects("cut %job")[-1].at
    stopped, adopted = ((at - cut_at).total_seconds() for at in (stopped_at, adopted_at))
    yield Check(
        "it stops launching before its rows are adopted, and its pinned rows go on",
        stopped < adopted and not island.effects("cut event late%"),
        f"last launch after {stopped:.1f} s, heir's first after {adopted:.1f} s",
    )

    mended = time.monotonic()
    site.mend(island, *others)
    site.await_health()
    workers = [row.pid for row in site.subscriptions()]
    seen = f"all live after {time.monotonic() - mended:.1f} s"
    yield Check("replication resumes by itself", len(workers) == 6 and all(workers), seen)
    wait_for("the manual run", lambda: site.effects("cut manual"))
    manual = [effect.node for effect in site.effects("cut manual")]
    yield Check("a run it had queued follows the adopted job", manual == [heir.name], manual)
    query = (
        "SELECT node, state FROM pgrelay.list_scheduled_jobs() WHERE name IN ('cut paused', 'cut withdrawn')"
    )
    jobs = [tuple(row) for node in site.nodes for row in node.rows(query)]
    yield Check(
        "its unsent changes do not undo the adoption", jobs == [(heir.name, "scheduled")] * 6, set(jobs)
    )
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    wait_for("its run of the adopted job to be ended", lambda: not island.value(sleeping))
    yield at_rest(site)
    relaunched = _since(island, "cut %job", stopped_at) + _since(island, "cut slow", cut_at)
    yield Check("it launches nothing that was adopted", not relaunched, f"{len(relaunched)} runs")
    yield _once_each(site.effects("cut event%"), len(before_fence) + len(after_fence))


def one_cable(site: Site) -> Iterator[Check]:
    """Node b hears that c has consumed a's events long before it hears that they exist."""
    a, b, c = site.nodes
    for node in site.nodes:
        _every_second(node, f"cable job {node.name}")
    wait_for(
        "the jobs to be known", lambda: b.value("SELECT count(*) = 3 FROM pgrelay.list_scheduled_jobs()")
    )
    site.cut(a, b)
    events = _notify(a, "cable event", 200, to="c")
    time.sleep(LONG_ENOUGH_TO_ADOPT_SECONDS)
    states = [node.value("SELECT node_state FROM pgrelay.health()") for node in site.nodes]
    homes = [c.home_of(f"cable job {node.name}") for node in site.nodes]
    yield Check(
        "nobody is fenced and nothing adopted", (states, homes) == (["live"] * 3, ["a", "b", "c"]), homes
    )
    site.mend(a, b)
    site.await_health()
    yield at_rest(site)
    yield _once_each(site.effects("cable event%"), len(events))
    yield _no_occurrence_twice(site.effects("cable job%"))


def upkeep(site: Site) -> Iterator[Check]:
    a, b, c = site.nodes
    before = site.subscriptions()
    with a.connection.transaction(), b.connection.transaction():
        ids = [node.value("SELECT pgrelay.schedule_job('twin', '1 day', 'SELECT 1')") for node in (a, b)]
        for node in (a, b):
            node.rows("SELECT pgrelay.register_channel('twin', 'sql', %s)", f"SELECT '{node.name}'")
    audit = "SELECT queue_id, message FROM pgrelay.log WHERE job_name = 'twin' AND status = 'cancelled'"
    wait_for("the clash to be audited", lambda: all(node.rows(audit) for node in site.nodes))
    live = [
        row.job_id for node in site.nodes for row in node.rows("SELECT * FROM pgrelay.list_scheduled_jobs()")
    ]
    audits = c.rows(audit)
    holds = live == [ids[1]] * 3 and [row.queue_id for row in audits] == [ids[0]]
    yield Check("a name registered twice at once ends with one live job", holds, audits[0].message)

    for node in site.nodes:
        _every_second(node, f"upkeep job {node.name}")
    events = []
    for node in site.nodes:
        events += _notify(node, f"upkeep event {node.name}", 100, to="c")
        node.install()
    command("cluster", "upgrade", "--dsn", a.dsn, *site.peers(site.without(a)))
    yield at_rest(site)
    yield _once_each(site.effects("upkeep event%"), len(events))

    purge = "SELECT pgrelay.purge_queue('0') + pgrelay.purge_log('0')"
    with a.connection.transaction(), b.connection.transaction(), c.connection.transaction():
        purged = [node.value(purge) for node in site.nodes]
    _await_agreement(site)
    left = c.value("SELECT (SELECT count(*) FROM pgrelay.queue) + (SELECT count(*) FROM pgrelay.log)")
    yield Check("purging on every node at once empties them all", left == 0, f"purged {purged}")
    after = site.subscriptions()
    holds = before == after and len(after) == 6 and all(row.pid for row in after)
    yield Check("no subscription was interrupted", holds, f"{len(set(before) & set(after))} of 6 unchanged")


def two_nodes(site: Site) -> Iterator[Check]:
    a, b, c = site.nodes
    _every_second(c, "pair inherited")
    _every_second(b, "pair job")
    wait_for("the jobs to run", lambda: c.effects("pair inherited") and b.effects("pair job"))
    command("cluster", "remove", "c", "--dsn", a.dsn, *site.peers([b, c]))
    wait_for("the removed node's job", lambda: a.effects("pair inherited"))
    yield _no_occurrence_twice(site.effects("pair inherited"))
    site.nodes.remove(c)

    killed_at = _now(a)
    b.kill()
    time.sleep(LONG_ENOUGH_TO_ADOPT_SECONDS)
    yield Check(
        "nothing is adopted", a.home_of("pair job") == "b" and not a.effects("pair job"), "after 22 s"
    )
    latest = (a.effects("pair inherited")[-1].at - killed_at).total_seconds()
    yield Check("the survivor runs its own jobs", latest > 15, f"still {latest:.0f} s later")
    adopted = a.value("SELECT pgrelay.adopt_node('b')")
    wait_for("the adopted job", lambda: a.effects("pair job"))
    yield Check("adopt_node() moves the job", a.home_of("pair job") == "a", f"{adopted} rows")

    revived_at = _now(a)
    b.revive()
    site.await_health()
    yield at_rest(site)
    relaunched = _since(b, "pair %", revived_at)
    yield Check("back, the other launches nothing adopted", not relaunched, f"{len(relaunched)} runs")

    a.rows("SELECT pgrelay.configure_cluster(p_adopt_alone := true)")
    _every_second(a, "alone a")
    _every_second(b, "alone b")
    wait_for("the jobs to be known", lambda: a.home_of("alone b") and b.home_of("alone a"))
    site.cut(a, b)
    wait_for("each to run the other's job", lambda: a.effects("alone b") and b.effects("alone a"))
    site.mend(a, b)
    site.await_health()
    homes = [[node.home_of(f"alone {name}") for name in "ab"] for node in (a, b)]
    yield Check("with p_adopt_alone both run everything, then agree", homes[0] == homes[1], homes[0])
    yield at_rest(site)


def set_mode(site: Site, mode: str, leader: str | None = None) -> None:
    site.nodes[0].rows("SELECT pgrelay.configure_cluster(%s, %s)", mode, leader if mode == "leader" else None)
    _await_agreement(site)


def _await_agreement(site: Site) -> None:
    wait_for("the nodes to agree", lambda: not site.differences())


def _every_second(node: Node, name: str, channel: str | None = None, home: str | None = None) -> None:
    payload = name if channel else f"SELECT public.mark('{name}')"
    node.rows(
        "SELECT pgrelay.schedule_job(%s, '* * * * * *', %s, %s, p_node := %s)", name, payload, channel, home
    )


def _start_long_run(node: Node, name: str) -> None:
    sql = f"BEGIN; SELECT public.mark('{name}'); COMMIT; SELECT pg_sleep(3600)"
    node.rows(
        "SELECT pgrelay.schedule_job(%s, '1 day', %s, p_detached := true, p_start_at := now())", name, sql
    )
    wait_for("the long run to start", lambda: node.effects(name))


def _await_seen_running(site: Site, name: str) -> None:
    query = "SELECT FROM pgrelay.list_scheduled_jobs() WHERE name = %s AND state = 'running'"
    wait_for("every node to see the run", lambda: all(node.rows(query, name) for node in site.nodes))


def _notify(
    node: Node, prefix: str, count: int, channel: str = "work", to: str | None = None, key: str | None = None
) -> list[str]:
    payloads = [f"{prefix} {number}" for number in range(count)]
    query = "SELECT pgrelay.notify(%s, p, p_concurrency_key := %s, p_node := %s) FROM unnest(%s::text[]) AS p"
    node.rows(query, channel, key, to, payloads)
    return payloads


def _now(node: Node) -> datetime:
    return node.value("SELECT clock_timestamp()")


def _since(node: Node, pattern: str, instant: datetime) -> list[Any]:
    return [effect for effect in node.effects(pattern) if effect.at > instant]


def at_rest(site: Site) -> Check:
    differing = site.come_to_rest()
    return Check("all nodes end with the same jobs and history", not differing, differing or "identical")


def _once_each(effects: list[Any], count: int) -> Check:
    distinct = len({effect.what for effect in effects})
    seen = f"{count} queued, {distinct} ran, {len(effects) - distinct} repeats"
    return Check("every event ran exactly once", len(effects) == distinct == count, seen)


def _no_occurrence_twice(runs: list[Any]) -> Check:
    repeats = len(runs) - len({(run.what, run.scheduled_for) for run in runs})
    return Check(
        "no occurrence ran twice", bool(runs) and not repeats, f"{len(runs)} runs, {repeats} repeats"
    )
