"""Bounds for caches, which live as long as a backend and survive ROLLBACK."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Budget:
    """Empties a cache when what was put into it weighs too much.

    Readers use the plain dict, so a hit costs one lookup and no bookkeeping.
    """

    def __init__(self, cache: "dict[Any, Any]", limit: int) -> None:
        self._cache = cache
        self._limit = limit
        self._spent = 0

    def spend(self, weight: int = 1) -> None:
        """Make room for an entry that is about to be stored."""
        self._spent += weight
        if self._spent > self._limit:
            self._cache.clear()
            self._spent = weight
