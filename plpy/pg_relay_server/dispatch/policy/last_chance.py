"""A run is on its last chance if one more interruption would fail it. A worker has one such run at a time.

A handler that crashes its process interrupts every run there. If their last chances came together, the
innocent runs would fail with the culprit.
"""

from dataclasses import dataclass

from pg_relay_server.dispatch.policy.finish import MAX_INTERRUPTIONS
from pg_relay_server.dispatch.policy.rows import Launch


@dataclass
class LastChance:
    """A worker's one place for a run on its last chance."""

    is_taken: bool

    def most_interruptions(self, action_type: str) -> int:
        """The claim passes over rows that have been interrupted more often than this."""
        return _most_without_place(action_type) if self.is_taken else MAX_INTERRUPTIONS

    def admit(self, launches: list[Launch]) -> list[Launch]:
        """Gives the place, if it is free, to the first launch that needs it. Drops the others that do."""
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
