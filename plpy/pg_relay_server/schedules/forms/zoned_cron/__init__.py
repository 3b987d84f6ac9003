"""Cron that names its zone, such as "CRON_TZ=Europe/Berlin 0 9 * * 1-5". It is a schedule value too."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pg_relay_server.schedules.forms.interface import Change, IntervalReader, Rule


def claims(spec: str, words: list[str]) -> bool:
    return "=" in spec and "".join(words[:2]).upper().startswith(("CRON_TZ=", "TZ="))


def parse(spec: str, read_interval: "IntervalReader") -> "Rule":
    from pg_relay_server.schedules.forms.zoned_cron.rule import parse_zoned

    return parse_zoned(spec)


def respell(spec: str, change: "Change") -> str:
    from pg_relay_server.schedules.forms.zoned_cron.rule import parse_zoned, spell_changed

    return spell_changed(parse_zoned(spec), change)
