"""The cases in next_run.jsonl, whose expected values are model-labelled.

With TimeZone set to `tz`, `expect` lists the consecutive occurrences after `after`, or is "reject".
"""

import json
from datetime import datetime, timezone
from pathlib import Path

import pytest

CASES = [json.loads(line) for line in Path(__file__).with_name("next_run.jsonl").read_text().splitlines()]


def cases_with(key):
    return pytest.mark.parametrize(
        "case", [case for case in CASES if key in case], ids=lambda case: case[key]
    )


def check(sql, case, call, *arguments):
    at = datetime.fromisoformat(case["after"])
    if case["expect"] == "reject":
        assert sql.refusal(call, *arguments, at).message_hint
        return
    for expected in case["expect"]:
        at = sql.value(call, *arguments, at).astimezone(timezone.utc)
        assert at == datetime.fromisoformat(expected), case["why"]


@cases_with("spec")
def test_spec(sql, case):
    check(
        sql,
        case,
        "pgrelay._next_run_in(p_spec := %s, p_after := %s, p_timezone := '" + case["tz"] + "')",
        case["spec"],
    )
    sql.set("TimeZone", case["tz"])
    check(sql, case, "pgrelay._next_run(%s, %s)", case["spec"])


@cases_with("value")
def test_value(sql, case):
    for zone, style in [(case["tz"], "ISO, MDY"), ("America/St_Johns", "SQL, DMY"), ("UTC", "German, YMD")]:
        sql.set("TimeZone", zone)
        sql.set("DateStyle", style)
        check(sql, case, f"pgrelay.next_run({case['value']}, %s)")
        check(sql, case, f"pgrelay._next_run({case['value']}::text, %s)")
