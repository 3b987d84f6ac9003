"""What a row measured, and the file that keeps the latest run of each row."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path


class TrialFailed(Exception):
    """The work was not done, or not all of it, so its time means nothing."""


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise TrialFailed(f"{what}: expected {expected}, found {found}")


@dataclass
class Record:
    """One run of one row. A subject is what is measured; `peer (set-up)` is one way to run a peer."""

    origin: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, float] = field(default_factory=dict)
    """Fills the braces in the names of lines and subjects."""
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """By line, then by subject."""
    traces: dict[str, list[float]] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    """Why a peer, or one set-up of it, has no samples."""
    failure: str | None = None
    """Set if pg_relay itself failed a trial."""

    def add(self, line: str, subject: str, *values: float) -> None:
        self.samples.setdefault(line, {}).setdefault(subject, []).extend(values)

    def wants(self, peer: str) -> bool:
        """Whether a peer, or a set-up of one, is to run."""
        return peer not in self.absent and peer.partition(" (")[0] not in self.absent

    @contextmanager
    def trial_of(self, peer: str) -> Iterator[None]:
        """A peer that fails a trial drops out of the row, and the rest goes on."""
        try:
            yield
        except TrialFailed as error:
            print(f"{peer} failed: {error}", file=sys.stderr)
            self.absent[peer] = f"failed: {error}"
            for subjects in self.samples.values():
                subjects.pop(peer, None)


def load(path: Path) -> dict[str, Record]:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {name: Record(**fields) for name, fields in stored.items()}


def merge(path: Path, name: str, record: Record) -> None:
    """Replaces the row whole, so that no ratio mixes two runs."""
    records = load(path) | {name: record}
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps({name: asdict(each) for name, each in records.items()}, indent=1))
    draft.replace(path)
