"""What can be told about a user's SQL without running it. The server and the Processor both ask here.

This is a scanner, not a parser: it knows where strings, comments and statements end, in one pass.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_TOKEN = re.compile(
    rf"""(?P<blank>[ \t\n\r\f\v]+|--[^\n\r]*)
       | (?P<comment>/\*)
       | (?P<quote>[eE]?'|"|\$(?:[{_LETTER}][{_LETTER}0-9]*)?\$)
       | (?P<word>[{_LETTER}][{_LETTER}0-9$]*)
       | (?P<sign>[0-9]+|.)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_ESCAPE_OR_QUOTE = re.compile(r"\\.|''|'", re.DOTALL)
_ANALYZE = re.compile(r"\banaly[sz]e\b", re.IGNORECASE)
_PLAIN_VERBS = ("SELECT", "INSERT", "UPDATE", "DELETE", "MERGE", "WITH")
# A plain verb, and then no escape, quoted name or dollar quote, and no semicolon but a last one.
_SIMPLE = re.compile(rf"""\s*(?:{"|".join(_PLAIN_VERBS)})\s[^;"$\\]*(?:;\s*)?""", re.ASCII | re.IGNORECASE)
# What can come just before a statement, in SQL or in PL/pgSQL.
_BEFORE_STATEMENT = (";", "BEGIN", "THEN", "ELSE", "LOOP")

# The keys of tokens that are neither a word nor a sign.
_STRING = "'"
_QUOTED_NAME = '"'
_DOUBT = "<doubt>"


class _Token(NamedTuple):
    key: str
    """A word in upper case, a sign, or one of the keys above."""
    content: str = ""
    """What stands between the quotes."""
    start: int = -1
    """Where it is in the text. A doubt is nowhere."""


def is_plain(sql: str) -> bool:
    """Whether this is certainly one SELECT, INSERT, UPDATE, DELETE, MERGE or WITH statement.

    With standard_conforming_strings off, a backslash keeps a string open. Read that way, the text must
    still be one statement, or else a syntax error, of which nothing runs.
    """
    if _is_simple(sql):
        return True
    statements = _statements(sql)
    keys = [token.key for token in next(statements, [])]
    verb = next((key for key in keys if key != "("), None)
    if verb not in _PLAIN_VERBS or _DOUBT in keys or ";" in keys or any(statements):
        return False
    if "\\'" not in sql:
        return True
    other_reading = list(_statements(sql, backslashes_escape=True))
    return len(other_reading) == 1 or other_reading[-1][-1].key == _DOUBT


def _is_simple(sql: str) -> bool:
    """Most jobs need no tokens, which would be a quarter of a Processor's work in a burst."""
    if not _SIMPLE.fullmatch(sql) or sql.count("'") % 2:
        return False
    code = " ".join(sql.split("'")[::2])
    return "--" not in code and "/*" not in code and code.count("(") == code.count(")")


def after_set_transaction(sql: str) -> int:
    """Where the text goes on after a SET TRANSACTION that only other SETs come before; 0 if it has none."""
    position = 0
    for statement, following in pairwise(_statements(sql)):
        verb, *rest = (token.key for token in statement[:3])
        if verb != "SET":
            break
        if {"TRANSACTION", "TRANSACTION_ISOLATION"} & set(rest):
            position = max(following[0].start, position)
    return position


def statement_count(sql: str) -> int:
    """Empty statements do not count."""
    return sum(1 for _ in _statements(sql))


def statement_starts(sql: str) -> list[int]:
    """Where each statement begins, after any comments. One that is only an unclosed comment gives -1."""
    return [statement[0].start for statement in _statements(sql)]


def without_semicolons(sql: str) -> str:
    """A lone statement as it can stand in parentheses. Its comments stay."""
    ends = [token.start for token in _tokens(sql) if token.key == ";"]
    return "".join(sql[after + 1 : before] for after, before in pairwise([-1, *ends, len(sql)]))


def controls_transaction(sql: str) -> str | None:
    """The first command that starts or ends a transaction, if any. Savepoints do neither."""
    for statement in _statements(sql):
        verb, *rest = (token.key for token in statement[:3])
        if verb in ("BEGIN", "COMMIT", "END", "ABORT") or (verb == "ROLLBACK" and "TO" not in rest):
            return verb
        if verb == "START" or (
            verb == "PREPARE" and rest in (["TRANSACTION", _STRING], ["TRANSACTION", "U"])
        ):
            return f"{verb} TRANSACTION"
    return None


def suits_batches(sql: str) -> bool:
    """Whether several runs of this action can share a transaction, as far as its text shows.

    SET CONSTRAINTS would last into the next run, and PostgreSQL merges a transaction's equal notifications.
    A table that ANALYZE skips must fail its run alone.
    """
    if mentions_analyze(sql):
        return False
    for statement in _statements(sql, whole=True):
        code = [statement]
        if statement[0].key == "DO":  # Its string is code.
            code += [list(_tokens(token.content)) for token in statement if token.key == _STRING]
        if any(map(_notifies_or_sets_constraints, code)):
            return False
    return True


def mentions_analyze(sql: str) -> bool:
    """In a string too, which may be code."""
    return "analy" in sql.lower() and _ANALYZE.search(sql) is not None  # The first test is ten times quicker.


def clusters_every_table(sql: str) -> bool:
    """Whether this is a CLUSTER that names no table."""
    keys = [token.key for token in next(_statements(sql, whole=True), [])]
    return keys[:1] == ["CLUSTER"] and keys[-1] in ("CLUSTER", "VERBOSE", ")")


def has_parameter(sql: str) -> bool:
    return any(token.key == "$" for token in _tokens(sql))


def hides_payload(sql: str) -> bool:
    """Whether $1 is used in the code of a DO block, which has no parameters."""
    blocks = (statement for statement in _statements(sql, whole=True) if statement[0].key == "DO")
    for code in (token.content for block in blocks for token in block if token.key == _STRING):
        if ("$", "1") in pairwise(token.key for token in _tokens(code)):
            return True
    return False


def _notifies_or_sets_constraints(tokens: list[_Token]) -> bool:
    keys = [token.content.upper() if token.key == _QUOTED_NAME else token.key for token in tokens]
    return any(
        (key, following) == ("PG_NOTIFY", "(")
        or (previous in _BEFORE_STATEMENT and key == "NOTIFY" and following != "(")
        or (previous in _BEFORE_STATEMENT and (key, following) == ("SET", "CONSTRAINTS"))
        for previous, key, following in zip([";", *keys], keys, keys[1:], strict=False)
    )


def _statements(sql: str, *, whole: bool = False, backslashes_escape: bool = False) -> Iterator[list[_Token]]:
    """A semicolon ends a statement, unless it is in parentheses (CREATE RULE) or a BEGIN ATOMIC body.

    Unless they must be `whole`, each has only its first three tokens, its verb, and any semicolon or doubt.
    All the tokens of a megabyte would take 50 MB.
    """
    statement: list[_Token] = []
    depth, in_body, previous = 0, False, ""
    for token in _tokens(sql, backslashes_escape=backslashes_escape):
        if token.key == ";" and depth == 0 and not in_body:
            if statement:
                yield statement
            statement = []
        elif whole or len(statement) < 3 or statement[-1].key == "(" or token.key in (";", _DOUBT):
            statement.append(token)
        if token.key == "(":
            depth += 1
        elif token.key == ")":
            depth -= 1
        elif (previous, token.key) == ("BEGIN", "ATOMIC") and depth == 0 and statement[0].key == "CREATE":
            in_body = True
        elif token.key == "END" and previous in (";", "ATOMIC"):  # The END of a CASE follows neither.
            in_body = False
        previous = token.key
    if statement:
        yield [*statement, _Token(_DOUBT)] if depth else statement


def _tokens(sql: str, *, backslashes_escape: bool = False) -> Iterator[_Token]:
    """Without white space and comments. Whatever is unclosed adds a doubt."""
    position = 0
    while match := _TOKEN.match(sql, position):
        text, position = match.group(), match.end()
        if match.lastgroup in ("word", "sign"):
            yield _Token(text.upper() if text.isascii() else text, start=match.start())
        elif match.lastgroup == "comment":
            position = _comment_end(sql, position)
        elif match.lastgroup == "quote":
            start = position
            closing = text.lstrip("eE")
            has_escapes = closing != text or (backslashes_escape and text == "'")
            end = _escape_string_end(sql, start) if has_escapes else sql.find(closing, start)
            content, position = sql[start:end], -1 if end < 0 else end + len(closing)
            yield _Token(_QUOTED_NAME if text == '"' else _STRING, content, match.start())
        if position < 0:
            yield _Token(_DOUBT)
            return


def _comment_end(sql: str, start: int) -> int:
    """The position after a block comment, which may hold others; -1 if it is unclosed."""
    depth = 1
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge.group() == "/*" else -1
        if depth == 0:
            return edge.end()
    return -1


def _escape_string_end(sql: str, start: int) -> int:
    """The position of the quote that closes an E'...' string; -1 if there is none."""
    return next(
        (found.start() for found in _ESCAPE_OR_QUOTE.finditer(sql, start) if found.group() == "'"), -1
    )
