"""A worker registers its app when it starts, and then keeps the app's periodic jobs in step with its code."""

import json

from pg_relay.processor.postgres.connecting import ANSWER_SECONDS, Refused
from pg_relay.processor.postgres.session import Session, array, within
from pg_relay.tasks import declaring
from pg_relay.tasks.databases import statement_for
from pg_relay.tasks.requests import Register
from pg_relay.tasks.task import Declarations

_TIDY = "SELECT to_json(pgrelay._tidy_app($1, $2))"


class Declarer:
    def __init__(self, app: Declarations) -> None:
        self._app = app
        try:
            self._pending: Register | None = declaring.declaration(app)
        except (TypeError, NameError) as error:
            raise Refused(str(error)) from None

    async def declare(self, control: Session) -> None:
        """The first call registers the whole app. Later ones only withdraw and restore periodic jobs.

        Otherwise two versions in a rolling deploy would undo each other's options by turns.
        """
        app = self._app
        if self._pending:
            await _register(control, self._pending)
            self._pending = None
            return
        reply = await within(ANSWER_SECONDS, control, _TIDY, app.name, array(list(app.schedules)))
        if withdrawn := json.loads(reply.value or b"[]"):
            await self.register(control, withdrawn)

    async def register(self, control: Session, names: list[str]) -> None:
        await _register(control, declaring.declaration(self._app, only=names))


async def _register(control: Session, request: Register) -> None:
    sql, parameters = statement_for(request, "${}")
    reply = await within(ANSWER_SECONDS, control, sql, *parameters)
    declaring.warn_of_others(json.loads(reply.value or b"[]"))
