"""Assemble sql/ and plpy/ into one script of plain SQL."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from pg_relay import __version__
from pg_relay.install.embed import embed_python
from pg_relay.install.errors import InstallError
from pg_relay.install.parts import DEFAULT_PARTS, NEEDS, SOURCE_ROOT, parse_parts, python_root, to_remove

_STEPS = Path(__file__).with_name("steps")
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE;"
_TEMPORARY = re.compile(
    r"^CREATE (?:TEMPORARY (TABLE|VIEW) |(FUNCTION|PROCEDURE) pg_temp\.)(\w+)", re.MULTILINE
)


def install_script(
    parts: str | Iterable[str] = DEFAULT_PARTS, root: Path | str = SOURCE_ROOT, *, transaction: bool = True
) -> str:
    """The script that installs or upgrades the parts, from the sql/ and plpy/ folders under `root`.

    With `transaction=False` it has no BEGIN or COMMIT, for a migration tool that supplies them.
    """
    named = parse_parts(parts)
    plan, bodies, endings = [], [], []
    for part in ("base", *named):
        body = _part_sql(part, Path(root))
        ending = [_text(file, Path(root)) for file in _files(Path(root), part, "after_install.sql")]
        digest = hashlib.sha256("".join([__version__, body, *ending]).encode()).hexdigest()
        migrations = _array(file.stem for file in _files(Path(root), part, "migrations/*.sql"))
        plan.append(f"    ('{part}', '{NEEDS.get(part, 'base')}', '{__version__}', '{digest}', {migrations})")
        bodies.append(body)
        endings += ending
    statements = [
        *_steps("settings", "preconditions", "inventory", "install", "supersede", "refusals"),
        "INSERT INTO pg_temp.plan VALUES\n" + ",\n".join(plan) + ";",
        "CALL pg_temp.begin_install();",
        *bodies,
        *endings,
        "CALL pg_temp.finish_install();",
    ]
    return _script(f"install {', '.join(named)}", statements, transaction)


def uninstall_script(parts: str | Iterable[str], force: bool = False, root: Path | str = SOURCE_ROOT) -> str:
    """The script that removes the parts, and with the last of them the schema."""
    named = to_remove(parts)
    statements = [
        *_steps("settings", "preconditions", "inventory", "uninstall"),
        f"SET LOCAL pgrelay.force = {'on' if force else 'off'};",
        f"CALL pg_temp.begin_uninstall({_array(named)});",
    ]
    for part in (*reversed(named), "base"):
        for guard in _files(Path(root), part, "before_uninstall.sql"):
            statements.append(f"CALL pg_temp.before_uninstall('{part}', {_quoted(guard, Path(root))});")
    statements.append("CALL pg_temp.finish_uninstall();")
    return _script(f"uninstall {', '.join(named)}", statements, transaction=True)


def preconditions_script() -> str:
    """Refuses a database that neither script would accept, and changes nothing."""
    return "\n".join(["BEGIN READ ONLY;", *_steps("settings", "preconditions"), "COMMIT;"])


def _part_sql(part: str, root: Path) -> str:
    if not (root / "sql" / part).is_dir():
        raise InstallError(f'the source of part "{part}" is missing from {root / "sql"}')

    def plain(pattern: str) -> list[str]:
        return [_text(file, root) for file in _files(root, part, pattern)]

    migrations = [
        f"CALL pg_temp.migrate('{part}', '{file.stem}', {_quoted(file, root)});"
        for file in _files(root, part, "migrations/*.sql")
    ]
    api = [f"CALL pg_temp.add_api_file('{part}', {_quoted(file, root)});" for file in _api_files(root, part)]
    return "\n\n".join(
        [
            *plain("before_install.sql"),
            *migrations,
            *api,
            f"CALL pg_temp.define_api('{part}');",
            *plain("grants.sql"),
            f"CALL pg_temp.adopt_new_objects('{part}', false);",
        ]
    )


def _script(title: str, statements: list[str], transaction: bool) -> str:
    statements = [*statements, *_cleanup(statements)]
    if transaction:
        statements = [_BEGIN, *statements, "COMMIT;"]
    else:
        statements = [*_steps("save_settings"), *statements, *_steps("restore_settings")]
    return "\n\n".join([f"-- pg_relay {__version__}: {title}", *statements]) + "\n"


def _cleanup(statements: list[str]) -> list[str]:
    """The session may be a migration tool's or a pooler's: drop our temporary objects and no others."""
    made = _TEMPORARY.findall("\n".join(statements))
    return [f"DROP {relation or routine} pg_temp.{name};" for relation, routine, name in reversed(made)]


def _steps(*names: str) -> list[str]:
    return [(_STEPS / f"{name}.sql").read_text(encoding="utf-8").strip() for name in names]


def _files(root: Path, part: str, pattern: str) -> list[Path]:
    return sorted((root / "sql" / part).glob(pattern))


def _api_files(root: Path, part: str) -> list[Path]:
    """Those that api/order.txt lists, because each may need the ones before it; then any others."""
    lists = _files(root, part, "api/order.txt")
    listed = [order.parent / name for order in lists for name in order.read_text(encoding="utf-8").split()]
    return list(dict.fromkeys([*listed, *_files(root, part, "api/**/*.sql")]))


def _text(file: Path, root: Path) -> str:
    sql = embed_python(file.read_text(encoding="utf-8"), python_root(root))
    return f"-- {file.relative_to(root).as_posix()}\n{sql.strip()}"


def _quoted(file: Path, root: Path) -> str:
    return f"$pgrelay_file$\n{_text(file, root)}\n$pgrelay_file$"


def _array(names: Iterable[str]) -> str:
    return "'{" + ",".join(names) + "}'"
