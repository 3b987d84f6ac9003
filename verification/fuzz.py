"""Fuzz the parsers of specs, schedules, zones, windows and name patterns through SQL, on a throwaway server.

Every input must get an answer or SQLSTATE 22023, with no trace of Python and no hang. An accepted one
must also move forward, have a description, and mean the same in its canonical spelling.

Hypothesis draws the seeds of each batch from the grammars and from arbitrary text. Drawing is far slower
than parsing, so each batch holds many random edits and splices of its seeds.
"""

import random
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import click
import psycopg
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from pg_relay.install import install_script
from pg_relay.sandbox import Server
from verification.fuzz_grammars import GRAMMARS
from verification.prerequisites import reported_plainly

BATCH_INPUTS = 500
BATCH_DEADLINE_SECONDS = 60
ZONES = ["UTC", "UTC", "America/New_York", "Australia/Lord_Howe", "Pacific/Apia", "UTC+3"]
INSTANTS = ["2027-03-14 06:59:59.999999Z", "2011-12-29 22:00Z", "1900-01-01 00:00Z", "9999-12-31 00:00Z"]

CHECK = """
CREATE FUNCTION pg_temp.outcome(p_target text, p_input text, p_after timestamptz, p_zone text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    v_spec     text := p_input;
    v_accepted boolean := false;
    v_next     timestamptz;
    v_context  text;
BEGIN
    IF p_target = 'window' THEN
        PERFORM pgrelay._check_window(p_input);
        v_accepted := true;
        v_next := pgrelay._start_of(p_after, NULL, p_zone, '0', p_input, NULL);
        ASSERT v_next >= p_after, 'it opens too early';
        ASSERT v_next < p_after + interval '15 days' OR p_after > '9999-01-01', 'it never opens';
        ASSERT pgrelay._start_of(v_next, NULL, p_zone, '0', p_input, NULL) = v_next, 'it is not open then';
        RETURN 'accepted';
    ELSIF p_target = 'name_pattern' THEN
        v_accepted := true;
        ASSERT regexp_replace(p_input, '\\\\(.)', '\\1', 'g') LIKE pgrelay._as_like(p_input),
               'it misses its own text';
        ASSERT p_input ~ '[*%]' OR NOT (p_input || 'x') LIKE pgrelay._as_like(p_input), 'it matches more';
        RETURN 'accepted';
    END IF;
    v_accepted := true;  -- check_spec() never raises.
    PERFORM pgrelay.check_spec(p_input) WHERE p_target = 'spelling';
    v_accepted := false;
    CASE p_target
        WHEN 'cron', 'interval', 'spelling' THEN NULL;
        WHEN 'value', 'zoned_cron', 'rrule' THEN v_spec := p_input::pgrelay.schedule;
        WHEN 'times' THEN v_spec := pgrelay.daily(p_input);
        WHEN 'days' THEN v_spec := pgrelay.weekly(p_input, '02:30');
        WHEN 'day_times' THEN v_spec := pgrelay.on_day_times(VARIADIC string_to_array(p_input, ';'));
        WHEN 'month_days' THEN v_spec := pgrelay.monthly(p_input, '02:30');
        WHEN 'months' THEN v_spec := pgrelay.in_months('every 31st day of the month at 02:30', p_input);
        WHEN 'zone' THEN v_spec := pgrelay.in_zone('every day at 02:30', p_input);
    END CASE;
    v_next := pgrelay._next_run_in(v_spec, p_after, p_zone);
    PERFORM pgrelay._checked_spec(v_spec);  -- A cast accepts a misread zone, for the sake of stored values.
    v_accepted := true;
    ASSERT v_next IS NULL OR v_next > p_after, 'the next run is not later';
    ASSERT pgrelay.describe(v_spec) <> '', 'it has no description';
    PERFORM pgrelay._spec_remarks(v_spec);
    IF p_target NOT IN ('cron', 'interval', 'spelling') OR (pgrelay._spec_facts(v_spec)).own_zone <> '' THEN
        ASSERT pgrelay.next_run(pgrelay.to_schedule(v_spec), p_after) IS NOT DISTINCT FROM v_next,
               'its canonical spelling means something else';
        ASSERT pgrelay.to_schedule(pgrelay.to_schedule(v_spec)) = pgrelay.to_schedule(v_spec),
               'its canonical spelling changes';
        ASSERT coalesce(pgrelay.prev_run(v_spec, v_next) <= p_after, true), 'a run was skipped';
    END IF;
    RETURN 'accepted';
EXCEPTION WHEN OTHERS OR assert_failure THEN
    GET STACKED DIAGNOSTICS v_context = PG_EXCEPTION_CONTEXT;
    IF SQLSTATE = '22023' AND NOT v_accepted AND v_context !~ 'Traceback|PL/Python' THEN
        RETURN 'refused';
    END IF;
    RETURN concat_ws(' ', SQLSTATE, SQLERRM, v_context);
END
$$"""


TARGETS = [
    *GRAMMARS,
    *["cron", "value", "rrule", "spelling"] * 4,
    "window",
    "zoned_cron",
    "interval",
    "interval",
]

# PostgreSQL's text holds neither NUL nor a lone surrogate.
ANY_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
TOKENS = [
    *"*/,-+:.@#?$=LW0123456789 \t\n'\"\\{}%\u00a0\u00b2\u0661\u0130\u212a",
    *(f" {word} " for word in ("every", "at", "and", "in", "zone", "except", "to", "last", "other", "day")),
    *(
        ";",
        "Z",
        "T",
        "(",
        ")",
        "~",
        "..",
        "H",
        "\u2013",
        "\r\n ",
        ";COUNT=",
        ";BYSETPOS=-1",
        " EXDATE:",
        " of ",
    ),
    *("00", "31", "60", "-1", "2147483648", "1e9", "nan", "pm", "th", "9" * 30, "9" * 5000),
]


@st.composite
def batches(draw: st.DrawFn) -> tuple[str, list[str], str, str]:
    chance = random.Random(draw(st.integers(0, 2**64)))
    target = draw(st.sampled_from(TARGETS))
    seeds = draw(st.lists(GRAMMARS[target], min_size=12, max_size=12))
    tokens = [*TOKENS, draw(ANY_TEXT), draw(ANY_TEXT)]
    inputs = dict.fromkeys(seeds)
    while len(inputs) < BATCH_INPUTS:
        text = chance.choice(seeds)
        for _ in range(chance.choice((1, 1, 1, 2, 3, 8))):
            text = edit(text, chance.choice(seeds), tokens, chance)
        inputs[text] = None
    return target, list(inputs), chance.choice(INSTANTS), chance.choice(ZONES)


def edit(text: str, other: str, tokens: list[str], chance: random.Random) -> str:
    start = chance.randint(0, len(text))
    end = min(start + chance.choice((0, 0, 1, 1, 2, 5, 20)), len(text))
    kind = chance.randrange(7)
    if kind < 2:
        return "".join(
            chance.choice("0123456789") if c.isdigit() and chance.random() < 0.2 else c for c in text
        )
    if kind < 4:
        return text[:start] + chance.choice(tokens) + text[end:]
    if kind == 4:
        return text[:start] + text[start:end].swapcase() * chance.choice((0, 0, 1, 2, 50)) + text[end:]
    if kind == 5:
        return text[:start] + other[chance.randint(0, len(other)) :]
    words = text.split(" ")
    words[chance.randrange(len(words))] = chance.choice(other.split(" "))
    return " ".join(words)


@dataclass
class Findings:
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)
    distinct: set[int] = field(default_factory=set)
    slowest_batch_seconds: float = 0


def fuzz(connection: psycopg.Connection, inputs: int, first_seed: int) -> Findings:
    """Try at least this many distinct inputs. A batch that misses its deadline ends the run."""
    connection.execute(CHECK)
    connection.execute("SET client_min_messages = error")
    findings = Findings()
    asker = ThreadPoolExecutor(1)  # statement_timeout cannot stop a loop in Python, so the client keeps time.

    @settings(
        max_examples=min(50, inputs // BATCH_INPUTS + 1),
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(batches())
    def try_batch(batch: tuple[str, list[str], str, str]) -> None:
        target, texts, after, zone = batch
        query = "SELECT input, pg_temp.outcome(%s, input, %s, %s) FROM unnest(%s::text[]) AS input"
        began = time.monotonic()
        rows = asker.submit(connection.execute, query, [target, after, zone, texts])
        for text, outcome in rows.result(BATCH_DEADLINE_SECONDS):
            if outcome not in ("accepted", "refused"):
                findings.failures.append(f"{target} {text[:300]!r} after {after} in {zone}: {outcome}")
            elif (key := hash((target, text))) not in findings.distinct:
                findings.distinct.add(key)
                findings.outcomes[target, outcome] += 1
        findings.slowest_batch_seconds = max(findings.slowest_batch_seconds, time.monotonic() - began)

    rounds = 0
    while len(findings.distinct) < inputs and not findings.failures:
        seed(f"{first_seed}/{rounds}")(try_batch)()
        rounds += 1
        print(f"{len(findings.distinct):,} of {inputs:,}", file=sys.stderr)
    asker.shutdown()
    return findings


@click.command(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.option("--inputs", default=1_000_000, help="Distinct inputs to try.")
@click.option("--seed", "first_seed", default=1, help="The same seed gives the same inputs.")
@reported_plainly()
def main(inputs: int, first_seed: int) -> None:
    """Fuzz the spec and schedule parsers through SQL, on a throwaway server."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Server() as server:
        connection = psycopg.connect(server.dsn(), autocommit=True)
        connection.execute(install_script(["core", "schedule"]))
        try:
            findings = fuzz(connection, inputs, first_seed)
        finally:
            server.stop("immediate")  # The only way to end a backend that hangs.
    for target in GRAMMARS:
        accepted, refused = (findings.outcomes[target, outcome] for outcome in ("accepted", "refused"))
        print(f"{target:12}{accepted:10,} accepted{refused:10,} refused")
    print(
        f"{len(findings.distinct):,} distinct inputs, seed {first_seed}: "
        f"{len(findings.failures)} failures; "
        f"the slowest batch of {BATCH_INPUTS} took {findings.slowest_batch_seconds:.1f} s"
    )
    sys.exit("\n".join(sorted(findings.failures, key=len)[:20]) or None)


if __name__ == "__main__":
    main()
