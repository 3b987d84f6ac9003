"""The scanner that tells one plain statement from anything else."""

import random
import tracemalloc

import psycopg
import pytest

from pg_relay_server.sql_text import controls_transaction, is_plain, statement_count, suits_batches

ATOMIC_BODY = (
    "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; SELECT 1 AS end; END"
)


@pytest.mark.parametrize(
    "sql",
    [
        "select 1",
        " \n(( SELECT 1 )) UNION (SELECT 2) ;; -- done; really",
        "/* a; /* nested; */ 'comment */ INSERT INTO t VALUES ('a;''b', E'c\\';d', $$;$$, $x$ $$; $x$)",
        '; UPDATE "a;""b" SET a$b$ = $1',
        "-- note\rDELETE FROM t",
        "MERGE INTO t USING s ON true WHEN MATCHED THEN DELETE",
        "WITH x AS (SELECT '\\d+', '\\\\') SELECT begin atomic FROM x",
        "SELECT é$$, $é$;$é$",
        r"DELETE FROM t WHERE a LIKE 'x\_%' ESCAPE '\';",
        r"UPDATE t SET path = replace(path, '\', '/'), root = 'C:\'",
    ],
)
def test_one_statement_is_plain_whatever_it_quotes(sql):
    assert is_plain(sql)
    assert statement_count(sql) == 1


@pytest.mark.parametrize(
    "sql",
    [
        *(
            "",
            " ; -- nothing",
            "VACUUM",
            "CALL p()",
            "DO $$ BEGIN END $$",
            "selection",
            "ſelect 1",
            '"select" 1',
        ),
        *(
            "SELECT 1; SELECT 2",
            "SELECT 1 -- x\n; COMMIT",
            "SELECT a$$; COMMIT; --$$",
            "SELECT type'\\'; END",
        ),
        *(
            "SELECT 'open",
            'SELECT "open',
            "SELECT $$open",
            "SELECT E'open\\'",
            "SELECT 1 /* /* */",
            "SELECT 1; /*",
        ),
        *("SELECT (1", "SELECT 1)", "SELECT (1; COMMIT)", "SELECT 'a\\', '; COMMIT; --'"),
    ],
)
def test_anything_else_or_any_doubt_is_not_plain(sql):
    assert not is_plain(sql)


@pytest.mark.parametrize(
    ("sql", "count", "control"),
    [
        ("-- nothing", 0, None),
        ("begin; SELECT 1; commit", 3, "BEGIN"),
        ("SELECT 1; /* then */ End", 2, "END"),
        ("START TRANSACTION READ ONLY", 1, "START TRANSACTION"),
        ("ABORT", 1, "ABORT"),
        ("ROLLBACK AND CHAIN", 1, "ROLLBACK"),
        ("PREPARE TRANSACTION 'x'", 1, "PREPARE TRANSACTION"),
        ("PREPARE transaction AS SELECT 1", 1, None),
        ("SAVEPOINT s; ROLLBACK TO s; ROLLBACK WORK TO SAVEPOINT s; RELEASE s", 4, None),
        ("DO $$ BEGIN COMMIT; END $$; SELECT 'x; COMMIT'", 2, None),
        ("CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT 2)", 1, None),
        ("CREATE PROCEDURE p() BEGIN ATOMIC END; SELECT 1", 2, None),
        (ATOMIC_BODY, 1, None),
        (f"{ATOMIC_BODY}; COMMIT", 2, "COMMIT"),
    ],
)
def test_statements_and_transaction_control_are_found(sql, count, control):
    assert (statement_count(sql), controls_transaction(sql)) == (count, control)


@pytest.mark.parametrize(
    ("sql", "suits"),
    [
        ("INSERT INTO t (notify) VALUES ('notify me; pg_notify(1)') -- SET CONSTRAINTS", True),
        ("SELECT pgrelay.notify('next', $1), $$; NOTIFY x$$", True),
        ("UPDATE t SET constraints = $1", True),
        ("DO $$ BEGIN RAISE NOTICE 'notify x'; END $$", True),
        ("SELECT pg_catalog.PG_NOTIFY ('x', $1)", False),
        ("""SELECT "pg_notify"('x', $1)""", False),
        ("SELECT 1; notify x", False),
        ("SET /* all of them */ CONSTRAINTS ALL DEFERRED; SELECT 1", False),
        ("DO $$ BEGIN IF true THEN NOTIFY x; END IF; END $$", False),
    ],
)
def test_only_code_keeps_an_action_out_of_batches(sql, suits):
    assert suits_batches(sql) is suits


@pytest.mark.parametrize("conforming", ["on", "off"])
def test_the_scanner_counts_statements_as_postgresql_does(db, conforming):
    db.execute(f"SET standard_conforming_strings = {conforming}")
    pieces = [
        "'",
        "''",
        "E'",
        "\\",
        "'\\'",
        "$$",
        "$a$",
        '"',
        "/*",
        "*/",
        "--",
        "\n",
        ";",
        "; SELECT ",
        " ",
        "1",
        "a",
    ]
    draw, compared = random.Random(1), 0
    for _ in range(4000):
        sql = "SELECT " + "".join(draw.choices(pieces, k=draw.randint(1, 7)))
        try:
            cursor = db.execute(sql, prepare=False)
        except psycopg.Error:
            continue
        count = 1 + sum(iter(cursor.nextset, None))
        compared += 1
        assert statement_count(sql) == count or conforming == "off", sql
        assert count == 1 or not is_plain(sql), sql
    assert compared > 300


def test_scanning_a_long_statement_keeps_few_of_its_tokens():
    sql = f'SELECT "n" FROM t WHERE n IN ({"1," * 20_000}1)'
    tracemalloc.start()
    try:
        assert is_plain(sql) and not is_plain(f"{sql[:-1]};)") and not is_plain(sql[:-1])
        assert tracemalloc.get_traced_memory()[1] < 10 * len(sql)
    finally:
        tracemalloc.stop()
