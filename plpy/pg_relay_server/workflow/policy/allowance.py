"""How much one pass may write for one workflow. A run with more to do stays due, and a later pass goes on.

Each workflow has an allowance of its own, so a large one takes nothing from a small one in the same poll.
"""

# The unit is the row of one task, which takes about 0.1 ms to queue.
_BASE_ROWS = 20
_ROWS_FOR_EACH_CAUSE = 2
_BYTES_IN_A_ROW = 8192


class Allowance:
    """It may be overdrawn by one piece of work, so the largest piece still gets its turn."""

    def __init__(self, causes: int) -> None:
        """`causes` counts the due rows and ended tasks that led to the pass. Dispatch bounds both."""
        self.rows_left = _BASE_ROWS + _ROWS_FOR_EACH_CAUSE * causes

    @property
    def is_spent(self) -> bool:
        return self.rows_left <= 0

    def spend(self, rows: int = 1, size_bytes: int = 0) -> None:
        self.rows_left = max(self.rows_left - rows - size_bytes // _BYTES_IN_A_ROW, 0)
