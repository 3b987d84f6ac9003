"""All that can be registered, as the calls that would register it, and those calls as SQL."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import count, groupby

from psycopg.errors import InsufficientPrivilege
from psycopg.sql import Identifier

from pg_relay.client import workflows
from pg_relay.client.database import Database, QueryFailed, Row
from pg_relay.failure import Failure

Key = tuple[str, str]
"""Server, channel, job, alert or freeze, and a name. Workflows share their names with jobs."""

_WIDTH = 110

# By subject: what it is called, its function, and the options that go without their names.
_CALLS = {
    "server": ("server", "register_server", ("dsn",)),
    "channel": ("channel", "register_channel", ("action_type", "action")),
    "recurring": ("job", "schedule_job", ("spec", "payload")),
    "once": ("job", "schedule_once", ("at", "payload")),
    "workflow": ("workflow", "schedule_workflow", ("spec", "steps")),
    "alert": ("alert", "set_alert", ("channel",)),
    "freeze": ("freeze", "add_freeze", ("during",)),
}
# The arguments of step() that go by name.
_STEP_OPTIONS = (
    *("channel", "after", "when", "wait_for", "for_each"),
    *("max_parallel", "always", "atomic", "timeout", "max_retries"),
    *("signal", "senders", "batch", "delay"),
    *("on_rows", "fail_on_rows"),
    *("server", "database", "databases"),
)
_KINDS = list(dict.fromkeys(kind for kind, _, _ in _CALLS.values()))

# A snapshot learns which names are wanted only after its query has been sent, so they come in a setting.
_DEFINITIONS = """
    WITH found AS (SELECT * FROM pgrelay._definitions(
        nullif(current_setting('pgrelay.wanted_names', true), '')::text[]))
    SELECT *, {steps} AS steps FROM found"""
_STEPS = """
    CASE WHEN subject = 'workflow' THEN (
        SELECT pgrelay._steps_by_name(array_agg(name)) FROM found WHERE subject = 'workflow') -> name END"""


@dataclass(frozen=True)
class Definition:
    subject: str
    name: str
    options: dict[str, object]
    """Those that are not at their defaults."""
    paused: bool = False
    role: str | None = None
    """Who must register it, if not an admin."""
    steps: dict[str, Row] = field(default_factory=dict)
    """A workflow's, by name, each with `after` and the arguments of step() that were given."""

    @property
    def kind(self) -> str:
        return _CALLS[self.subject][0]

    @property
    def requires(self) -> list[str]:
        names = self.options.get("requires")
        return names if isinstance(names, list) else []

    @property
    def key(self) -> Key:
        return "job" if self.kind == "workflow" else self.kind, self.name


class Snapshot:
    """What the role may register, as it is now. It can be read once, later in the same transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db
        query = _DEFINITIONS.format(steps=_STEPS if workflows.is_installed(db) else "NULL")
        try:
            self._fetch = db.deferred(query)
        except QueryFailed as failure:
            if failure.sqlstate != InsufficientPrivilege.sqlstate:
                raise
            raise Failure(
                f'role "{db.role}" may not read the definitions',
                "They hold SQL and payloads. "
                "Connect as a pgrelay_admin, or as a pgrelay_user for its own jobs.",
            ) from None

    def read(self, names: Collection[str] | None = None) -> list[Definition]:
        """In an order that no collation or id affects. `names` selects among the jobs and channels."""
        choose = "SELECT set_config('pgrelay.wanted_names', %(names)s::text[]::text, true)"
        self._db.rows(choose, names=None if names is None else list(names))
        found = map(_defined, self._fetch())
        return sorted(found, key=lambda each: (_KINDS.index(each.kind), each.role or "", each.name))


def read(db: Database, names: Collection[str] | None = None) -> list[Definition]:
    with db.transaction():
        return Snapshot(db).read(names)


def _defined(row: Row) -> Definition:
    steps = row.pop("steps")
    found = Definition(options={each["name"]: each["value"] for each in row.pop("options")}, **row)
    return _with_steps(found, steps) if steps else found


def _with_steps(workflow: Definition, steps: list[Row]) -> Definition:
    """They take the place of the graph's id. Every workflow is detached, so that goes unsaid."""
    by_name = {step["name"]: {key: step[key] for key in step if key != "name"} for step in steps}
    options = {name: value for name, value in workflow.options.items() if name not in ("graph", "detached")}
    return replace(workflow, options=options, steps=by_name)


def script(definitions: list[Definition]) -> str:
    paragraphs = ["-- pg_relay's definitions. Load them with: pg_relay apply FILE"]
    for role, group in groupby(in_working_order(definitions), lambda each: each.role):
        statements = [_statements(each) for each in group]
        if role is not None:
            statements = [f"SET ROLE {Identifier(role).as_string()};", *statements, "RESET ROLE;"]
        paragraphs += statements
    return "\n\n".join(paragraphs) + "\n"


def in_working_order(definitions: list[Definition]) -> list[Definition]:
    """A channel must exist before another can report to it, and a job before another requires it."""
    channels = [each for each in definitions if each.kind == "channel"]
    reports_to: dict[object, object] = {each.name: each.options.get("on_failure") for each in channels}

    def depth(channel: Definition) -> int:
        chain: list[object] = [channel.name]
        while (target := reports_to.get(chain[-1])) and target not in chain:
            chain.append(target)
        return len(chain)

    jobs = [each for each in definitions if each.key[0] == "job"]
    ordered = {"channel": iter(sorted(channels, key=depth)), "job": iter(_required_first(jobs))}
    return [next(ordered[each.key[0]]) if each.key[0] in ordered else each for each in definitions]


def _required_first(jobs: list[Definition]) -> list[Definition]:
    """Two transactions can close a circle between them. Its jobs go last, and loading them says why."""
    ordered: list[Definition] = []
    while jobs:
        waiting = {each.name for each in jobs}
        ready = [each for each in jobs if waiting.isdisjoint(each.requires)] or jobs
        ordered += ready
        waiting -= {each.name for each in ready}
        jobs = [each for each in jobs if each.name in waiting]
    return ordered


def _statements(definition: Definition) -> str:
    kind, function, positional = _CALLS[definition.subject]
    name, named = literal(definition.name), {key: as_sql(value) for key, value in definition.options.items()}
    if definition.steps:
        named["steps"] = "ARRAY[\n        " + ",\n        ".join(_step_calls(definition.steps)) + "]"
    arguments = [name, *(named.pop(option, "NULL") for option in positional)]
    more = [f"p_{option} := {value}" for option, value in named.items()]
    text = f"SELECT pgrelay.{function}({', '.join(arguments + more)});"
    if len(text) > _WIDTH or "\n" in text:
        lines = [", ".join(arguments[:2]), *arguments[2:], *more]
        text = f"SELECT pgrelay.{function}(" + ",\n    ".join(lines) + ");"
    if definition.paused:
        text += f"\nSELECT pgrelay.pause_{'channel' if kind == 'channel' else 'job'}({name});"
    return text


def _step_calls(steps: dict[str, Row]) -> Iterator[str]:
    previous: list[str] = []
    for name, step in steps.items():
        given = {option: step[option] for option in _STEP_OPTIONS if option in step}
        if given["after"] == previous:
            del given["after"]
        arguments = [literal(text) for text in (name, step.get("payload")) if text is not None]
        arguments += [f"p_{option} := {as_sql(value)}" for option, value in given.items()]
        yield f"pgrelay.step({', '.join(arguments)})"
        previous = [name]


def as_sql(value: object) -> str:
    match value:
        case bool(flag):
            return str(flag).lower()
        case int(number):
            return str(number)
        case list(items):
            return f"ARRAY[{', '.join(map(literal, items))}]" if items else "'{}'"
    return literal(str(value))


def literal(text: str) -> str:
    """The most readable quoting that survives any editor, git's line endings and any server setting."""
    if not text.replace("\n", "").replace("\t", "").isprintable() or " \n" in text or "\t\n" in text:
        return "E'" + "".join(map(_escaped, text)) + "'"
    if not set(text) & set("'\\\n"):
        return f"'{text}'"
    tags = (f"${'q' * length}$" for length in count())
    tag = next(tag for tag in tags if (text + tag).index(tag) == len(text))
    return tag + text + tag


def _escaped(character: str) -> str:
    if short := {"'": "''", "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}.get(character):
        return short
    if character.isprintable():
        return character
    return f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08x}"
