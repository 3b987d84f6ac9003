"""Run pgspot on the assembled install and uninstall scripts.

To accept a finding, put its code and the reason in a comment above the statement:

    -- pgspot: PS005 a SET clause would cost more than the call; the body names every schema.

An exception that no longer matches a finding is itself reported.
"""

import re
import sys
from argparse import Namespace
from collections.abc import Iterator

import pglast
from pglast import ast
from pglast.stream import RawStream
from pgspot.codes import codes
from pgspot.state import Counter, State
from pgspot.visitors import visit_sql

from pg_relay.install import PARTS, SOURCE_ROOT, install_script, uninstall_script

_EXCEPTION = re.compile(r"^\s*-- pgspot: ((?:PS\d{3}[, ]+)+)\S", re.MULTILINE)
_FILE_MARK = re.compile(r"^-- (sql/\S+\.sql)$", re.MULTILINE)
_PIN = pglast.parse_sql("ALTER FUNCTION f SET search_path = pg_catalog, pg_temp")[0].stmt.actions
_EMPTY_BODY = pglast.parse_sql("CREATE FUNCTION f() RETURNS void LANGUAGE sql AS ''")[0].stmt.options


class Findings(Counter):
    def __init__(self) -> None:
        super().__init__(
            Namespace(
                ignore=[], plpgsql=True, proc_without_search_path=[], ignore_lang=["plpython3u"], sql_fn=[]
            )
        )
        self.found: list[tuple[str, str]] = []

    def print_issue(self, code: str, context: str) -> None:
        self.found.append((code, f"{codes[code]['title']}: {context}"))

    def unknown(self, message: str) -> None:
        self.found.append(("PS000", message))


def statements(script: str) -> Iterator[tuple[str, ast.Node]]:
    """Each statement with the comments above it, including those of files that travel as strings."""
    start = 0
    for raw in pglast.parse_sql(script):
        end = raw.stmt_location + raw.stmt_len if raw.stmt_len else len(script)
        text, start = script[start:end], end
        if isinstance(raw.stmt, ast.CallStmt) and "$pgrelay_file$" in text:
            yield from statements(raw.stmt.funccall.args[-1].val.sval)
        else:
            yield text, raw.stmt


def readable_by_pgspot(statement: ast.Node) -> str:
    """Tell pgspot about two kinds of function whose names resolve under the script's search_path."""
    if isinstance(statement, ast.CreateFunctionStmt):
        options = statement.options or ()
        is_definer = any(option.defname == "security" and option.arg.boolval for option in options)
        is_pinned = any(option.defname == "set" and option.arg.name == "search_path" for option in options)
        # A SQL-standard body is bound when it is created. A temporary function runs only in the script.
        is_bound = statement.sql_body is not None or statement.funcname[0].sval == "pg_temp"
        if statement.sql_body is not None:
            statement.sql_body = None
            options = (*(option for option in options if option.defname != "language"), *_EMPTY_BODY)
        statement.options = (*options, *_PIN) if is_bound and not is_pinned and not is_definer else options
    return RawStream()(statement)


def visit(state: State, sql: str) -> None:
    try:
        visit_sql(state, sql)
    except pglast.Error as error:
        # With no catalog, the parser takes a row variable for a scalar and refuses to assign to its fields.
        field = re.match(r'"(\w+)\.\w+" is not a known variable', str(error))
        if field and (flattened := re.sub(rf"\b{field[1]}\.\w+", field[1], sql)) != sql:
            visit(state, flattened)
        else:
            state.unknown(f"pgspot cannot read it: {error}")


def problems(script: str) -> Iterator[str]:
    findings = Findings()
    state = State(findings)
    file = "the installer's steps"
    for text, statement in statements(script):
        file = next(iter(_FILE_MARK.findall(text)), file)
        findings.found.clear()
        visit(state, readable_by_pgspot(statement))
        accepted = set(re.findall(r"PS\d{3}", " ".join(_EXCEPTION.findall(text))))
        where = f"{file}: {RawStream()(statement).partition('(')[0][:70]}"
        for code, message in dict.fromkeys(findings.found):
            if code not in accepted:
                yield f"{where}: {code} {message[:160]}"
        for code in accepted - {code for code, _ in findings.found}:
            yield f"{where}: the exception for {code} is not needed"


def main() -> None:
    parts = [part for part in PARTS if (SOURCE_ROOT / "sql" / part).is_dir()]
    found = [*problems(install_script(parts)), *problems(uninstall_script(parts))]
    print("\n".join(dict.fromkeys(found)) or "pgspot: no findings")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
