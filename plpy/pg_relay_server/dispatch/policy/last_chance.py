"""A Python worker has one run at a time that a further interruption would fail.

A handler that crashes its process interrupts every run there. With one such run at a time, only the culprit
fails.
"""

from dataclasses import dataclass

from pg_relay_server.dispatch.policy.finish import MAX_INTERRUPTIONS
from pg_relay_server.dispatch.policy.rows import Launch


@dataclass
class LastChance:
    """A claimer's one place for such a run."""

    is_taken: bool

    def most_interruptions(self, action_type: str) -> int:
        """A row that has had more cannot start now."""
        return _most_without_place(action_type) if self.is_taken else MAX_INTERRUPTIONS

    def admit(self, launches: list[Launch]) -> list[Launch]:
        """Marks the first that needs the place, if it is free, and leaves out the others that do."""
        admitted = []
        for each in launches:
            row, run = each.candidate.row, each.candidate.run
            if row.interruptions <= _most_without_place(run.action_type):
                admitted.append(each)
            elif not self.is_taken:
                self.is_taken = True
                candidate = each.candidate._replace(run=run._replace(last_chance=True))
                admitted.append(each._replace(candidate=candidate))
        return admitted


def _most_without_place(action_type: str) -> int:
    return MAX_INTERRUPTIONS - 2 if action_type == "worker" else MAX_INTERRUPTIONS
