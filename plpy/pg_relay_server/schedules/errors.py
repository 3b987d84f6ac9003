"""The one error that bad input raises."""

_QUOTED_CHARS = 200


class SpecError(Exception):
    """A refusal in words for the user; SQL raises it with SQLSTATE 22023."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def within(self, kind: str, text: str) -> "SpecError":
        """The same refusal, led by the whole value that the faulty piece came from."""
        return SpecError(f"invalid {kind} {quoted(text)}: {self.message}", self.hint)


def quoted(text: str) -> str:
    """A user's text as it appears in a message: on one line, short, and harmless to a terminal."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_QUOTED_CHARS])
    return f'"{shown}..."' if len(text) > _QUOTED_CHARS else f'"{shown}"'
