"""Swap each `$python$ module:function $python$` for a body that carries the module's source."""

import ast
import re
import threading
from functools import cache
from pathlib import Path

from pg_relay.install.errors import InstallError

_PACKAGE = "pg_relay_server"
_REFERENCE = re.compile(r"\$python\$\s*([\w.]+):(\w+)\s*\$python\$")
_LOADER = Path(__file__).with_name("loader.py")
# On Python 3.11, ast.parse() in two threads at once can raise SystemError.
_PARSING = threading.Lock()

# Every call runs the first two lines and the last. SD belongs to one version of one function, so
# replacing the function makes live connections load the new source.
_BODY = """$python$
try:
    entry = SD["entry"]
except KeyError:
    entry = {{}}
    exec({loader}, entry)
    entry = SD["entry"] = entry["load"]({{
{sources}
    }}, "{module}", "{function}")
return entry(*args)
$python$"""


def embed_python(sql: str, plpy_root: Path) -> str:
    def body(reference: re.Match[str]) -> str:
        module, function = reference.groups()
        sources = _with_imports(module, plpy_root)
        return _BODY.format(
            loader=_literal(_LOADER.read_text(encoding="utf-8")),
            sources="\n".join(f'        "{name}": {_literal(sources[name])},' for name in sorted(sources)),
            module=module,
            function=function,
        )

    return _REFERENCE.sub(body, sql)


def _literal(source: str) -> str:
    """One line of ASCII with no dollar sign: safe from re-indenting, encodings and dollar quotes."""
    return ascii(source).replace("$", r"\x24")


def _with_imports(entry: str, plpy_root: Path) -> dict[str, str]:
    """The source of a module, of its packages, and of all that they import from the server package."""
    if _source(entry, plpy_root) is None:
        raise InstallError(f'the SQL names the module "{entry}", which is not in {plpy_root}')
    sources: dict[str, str] = {}
    pending = [entry]
    while pending:
        name = pending.pop()
        if name in sources or name.partition(".")[0] != _PACKAGE:
            continue
        source = _source(name, plpy_root)
        if source is not None:
            sources[name] = source
            pending += [name.rpartition(".")[0], *_imported_names(name, source)]
    return sources


def _source(module: str, plpy_root: Path) -> str | None:
    path = plpy_root.joinpath(*module.split("."))
    for file in (path / "__init__.py", path.with_suffix(".py")):
        # Listing the folder keeps a class `Zone` from matching zone.py where file names ignore case.
        if file.is_file() and file in file.parent.iterdir():
            return file.read_text(encoding="utf-8")
    return "" if path.is_dir() else None


@cache
def _imported_names(module: str, source: str) -> list[str]:
    """Every dotted name that an import statement might mean as a module."""
    with _PARSING:
        tree = ast.parse(source, module)
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            if node.level:
                raise InstallError(f"{module} has a relative import on line {node.lineno}; make it absolute")
            names += [f"{node.module}", *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names
