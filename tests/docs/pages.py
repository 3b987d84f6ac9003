"""The SQL examples of the manual.

A page's ```sql blocks run in order in one psql session, as a superuser, in a new database with core and
schedule. A comment on a line of its own starts another database for the blocks below it:

    <!-- examples: default -->
    <!-- examples: cron -->                          with the cron part too
    <!-- examples: run by tests/cron/test_x.py -->   that test sets up what they need, and calls delegated()

`<!-- fails: 22023 -->` says that the next block must raise that SQLSTATE.
"""

import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_TOKEN = re.compile(
    r"^[ \t]*<!--\s*(?P<directive>examples|fails):\s*(?P<value>.*?)\s*-->"
    r"|^[ \t]*```(?P<language>[^\n]*)\n(?P<body>(?s:.*?))^[ \t]*```",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Block:
    line: int
    sql: str
    fails_with: str | None


@dataclass
class Section:
    setting: str
    blocks: list[Block] = field(default_factory=list)

    @property
    def runner(self):
        return self.setting.removeprefix("run by ") if self.setting.startswith("run by ") else None


def sections(text):
    found, fails_with = [Section("default")], None
    for token in _TOKEN.finditer(text):
        if token["directive"] == "examples":
            found.append(Section(token["value"]))
        elif token["directive"] == "fails":
            fails_with = token["value"]
        elif token["language"].strip().lower() == "sql":
            line = text.count("\n", 0, token.start()) + 1
            found[-1].blocks.append(Block(line, textwrap.dedent(token["body"]), fails_with))
            fails_with = None
    return [section for section in found if section.blocks]


def delegated(page, test_file):
    """The SQL of the blocks that the page leaves to that test, in order."""
    runner = Path(test_file).resolve().relative_to(ROOT).as_posix()
    found = [each for each in sections((ROOT / page).read_text(encoding="utf-8")) if each.runner == runner]
    assert found, f"{page} leaves no examples to {runner}"
    return [block.sql for section in found for block in section.blocks]
