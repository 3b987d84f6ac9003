"""A real job, launched by a real Processor that knows its zone only from PGTZ."""

import sys
from dataclasses import dataclass
from datetime import datetime, timedelta

import psycopg
from psycopg.conninfo import make_conninfo

from verification.differential.cron_specs import CronSpec
from verification.differential.sessions import Session
from verification.differential.survey import ZoneSurvey
from verification.matrix.server_checks import CheckFailed, run_command

# From PostgreSQL 18, AT TIME ZONE 'UTC' is three hours out in a session whose zone is UTC+3.
_NOW = "SELECT clock_timestamp() AT TIME ZONE INTERVAL '0'"
_LEADS = (timedelta(seconds=2), timedelta(seconds=20))


@dataclass(frozen=True)
class Job:
    spec: CronSpec
    due_at: datetime


def schedule_job(dsn: str, survey: ZoneSurvey) -> Job:
    """Schedule an INSERT for a moment from now on the zone's wall clock."""
    with psycopg.connect(dsn, autocommit=True) as connection:
        Session(survey.name).apply(connection)
        connection.execute(
            "CREATE TABLE public.witness (job text); GRANT INSERT ON public.witness TO pgrelay"
        )
        for lead in _LEADS:
            now = connection.execute(_NOW).fetchone()[0]
            wall = survey.zone.wall(now + lead)
            # The star makes it follow the wall clock, so this works in a repeated hour too.
            spec = CronSpec(f"{wall.second} */59,{wall.minute} {wall.hour} * * *")
            job = Job(spec, spec.runs(survey, now, 1)[0])
            connection.execute(
                "SELECT pgrelay.schedule_job('witness', %s, %s)",
                [spec.text, "INSERT INTO public.witness VALUES (current_setting('pgrelay.job_name'))"],
            )
            if connection.execute(_NOW).fetchone()[0] < job.due_at:
                return job
    raise CheckFailed(f"schedule_job() took more than {_LEADS[-1].seconds} s")


def launch_job(dsn: str, survey: ZoneSurvey, job: Job) -> None:
    """The job must run once, for the reference's instant, and move on to the reference's next."""
    with psycopg.connect(dsn, autocommit=True) as connection:
        Session("UTC").apply(connection)
        connection.execute("SELECT pg_sleep_until(%s)", [job.due_at])
        processor = [
            sys.executable,
            "-m",
            "pg_relay",
            "run",
            "--once",
            "--dsn",
            make_conninfo(dsn, user="pgrelay"),
        ]
        result = run_command(*processor, PGTZ=survey.name)
        if result.returncode:
            raise CheckFailed(
                f"the Processor ended with status {result.returncode}:\n{result.stdout[-2000:]}"
            )
        runs = connection.execute("""
            SELECT r.status, r.scheduled_for::timestamp, r.started_at::timestamp, r.finished_at::timestamp,
                   j.next_run_at::timestamp
            FROM pgrelay.scheduled_job_runs('witness') r JOIN pgrelay.list_scheduled_jobs() j USING (job_id)
        """).fetchall()
        effects = connection.execute("SELECT job FROM public.witness").fetchall()

    if [run[:2] for run in runs] != [("ok", job.due_at)] or effects != [("witness",)]:
        raise CheckFailed(
            f'"{job.spec.text}" should have run once, for {job.due_at}; runs {runs}, rows {effects}'
        )
    _, _, started_at, finished_at, next_run_at = runs[0]
    allowed = {job.spec.runs(survey, at, 1)[0] for at in (started_at, finished_at)}
    if next_run_at not in allowed:
        raise CheckFailed(f'the Processor moved "{job.spec.text}" on to {next_run_at}, not to {min(allowed)}')
