"""Runs the installer's scripts through psycopg, which the installer itself does not import."""

import click
import psycopg

from pg_relay.connection import connect, message_of
from pg_relay.dsn import resolve
from pg_relay.failure import Failure
from pg_relay.install.apply import Client
from pg_relay.install.errors import CONNECTION_HINT, InstallError


def psycopg_client(dsn: str) -> Client:
    def run(script: str) -> str:
        try:
            with connect(resolve(dsn), "pg_relay install") as connection:
                # The server parses the whole script before it runs the script's own settings.
                connection.execute("SET statement_timeout = 0; SET standard_conforming_strings = on")
                connection.add_notice_handler(_show_warning)
                cursor = connection.execute(script.encode())
                while cursor.nextset():
                    pass
                row = cursor.fetchone() if cursor.description else None
                return str(row[0]) if row else ""
        except Failure as failure:
            raise InstallError(failure.message, hint=failure.hint or "") from None
        except psycopg.Error as error:
            if error.sqlstate is None:
                raise InstallError(message_of(error), hint=CONNECTION_HINT) from error
            raise _reported(error.diag) from error

    return run


def _reported(diagnostic: psycopg.errors.Diagnostic) -> InstallError:
    return InstallError(
        diagnostic.message_primary or "",
        detail=diagnostic.message_detail or "",
        hint=diagnostic.message_hint or "",
        sqlstate=diagnostic.sqlstate or "",
    )


def _show_warning(diagnostic: psycopg.errors.Diagnostic) -> None:
    click.echo(f"WARNING:  {_reported(diagnostic)}", err=True)
