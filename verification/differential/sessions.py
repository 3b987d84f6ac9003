"""The session settings that cases run under, and why each zone is there."""

from dataclasses import dataclass

import psycopg


@dataclass(frozen=True)
class Session:
    zone: str
    reason: str = ""
    date_style: str = "ISO, MDY"
    interval_style: str = "postgres"

    @property
    def settings(self) -> dict[str, str]:
        return {"TimeZone": self.zone, "DateStyle": self.date_style, "IntervalStyle": self.interval_style}

    def apply(self, connection: psycopg.Connection) -> None:
        for name, value in self.settings.items():
            connection.execute("SELECT set_config(%s, %s, false)", [name, value])


# The styles should change nothing, so they are spread over the zones instead of multiplying them.
SESSIONS = {
    session.zone: session
    for session in (
        Session("UTC", "No offset and no clock change: a fault here is in the calendar itself."),
        Session("America/New_York", "The usual skipped and repeated hour, west of Greenwich.", "SQL, MDY"),
        Session("Europe/London", "Equal to UTC in winter only; had double summer time.", "SQL, DMY"),
        Session("Australia/Lord_Howe", "Changes by 30 minutes, in the southern seasons.", "Postgres, DMY"),
        Session("Asia/Kathmandu", "A 45-minute offset, reached by a 15-minute gap.", "ISO, YMD", "iso_8601"),
        Session("Pacific/Chatham", "Beyond +12, and changes at 02:45.", "ISO, DMY", "sql_standard"),
        Session("America/Santiago", "Changes at midnight: some days have no 00:00, others two of 23:30."),
        Session("Pacific/Kiritimati", "The largest offset, +14; skipped the whole of 31 December 1994."),
        Session("Africa/Casablanca", "Clocks go back for Ramadan, on dates that follow no yearly rule."),
        Session("CET", "Has summer time as a setting, but not in `AT TIME ZONE`.", "German, DMY"),
        Session(
            "UTC+3", "A POSIX offset: west of Greenwich, and in no zone file.", "ISO, MDY", "postgres_verbose"
        ),
    )
}
