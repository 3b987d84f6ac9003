"""The one error that the installer shows to people."""

CONNECTION_HINT = (
    "Check that the server is running, and name it with --dsn (DSN= for make) "
    "or with PGHOST, PGPORT, PGDATABASE and PGUSER."
)


class InstallError(Exception):
    """A refusal or failure, laid out like PostgreSQL's own."""

    def __init__(self, message: str, *, detail: str = "", hint: str = "", sqlstate: str = "") -> None:
        super().__init__(message)
        self.message, self.detail, self.hint, self.sqlstate = message, detail, hint, sqlstate

    def __str__(self) -> str:
        labelled = (("", self.message), ("DETAIL:  ", self.detail), ("HINT:  ", self.hint))
        return "\n".join(label + text for label, text in labelled if text)
