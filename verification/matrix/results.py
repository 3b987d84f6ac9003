"""What a run of the matrix found. A step that never ran counts as a failure."""

from dataclasses import dataclass, field

from verification.differential.cases import Cases
from verification.differential.compare import Comparison
from verification.differential.survey import Surveys


@dataclass(frozen=True)
class Plan:
    versions: tuple[int, ...]
    zones: tuple[str, ...]
    cases_per_zone: int
    seed: int
    jobs: int


@dataclass
class CellResult:
    zone: str
    cases: Cases | None = None
    comparison: Comparison | None = None
    job_launched: bool = False
    errors: list[str] = field(default_factory=list)

    @property
    def problems(self) -> list[str]:
        found = list(self.errors)
        if not self.comparison:
            found.append("The differential test did not run.")
        elif self.comparison.wrong:
            examples = "\n\n".join(map(str, self.comparison.examples))
            found.append(f"Mismatches: {self.comparison.wrong:,}. The first, shrunk:\n\n{examples}")
        elif self.comparison.compared != self.cases.count:
            found.append(f"Only {self.comparison.compared:,} of {self.cases.count:,} cases were compared.")
        if not self.job_launched:
            found.append("No job was seen to run.")
        return found


@dataclass(frozen=True)
class Software:
    postgresql: str
    python: str
    zone_data: str


@dataclass(frozen=True)
class Regression:
    passed: int
    skipped: int
    failed: list[str]


@dataclass
class ServerResult:
    version: int
    cells: list[CellResult]
    software: Software | None = None
    surveys: Surveys | None = None
    regression: Regression | None = None
    errors: list[str] = field(default_factory=list)

    @property
    def problems(self) -> list[str]:
        if not self.regression or not (self.regression.passed or self.regression.failed):
            return [*self.errors, "The regression tests did not run."]
        return [*self.errors, *(f"Failed: {test}" for test in self.regression.failed)]


@dataclass
class Run:
    plan: Plan
    commit: str
    uncommitted_changes: bool
    servers: list[ServerResult]
    way: str = "no server was started"
    seconds: float = 0

    @property
    def cells(self) -> list[CellResult]:
        return [cell for server in self.servers for cell in server.cells]

    @property
    def compared(self) -> int:
        return sum(cell.comparison.compared for cell in self.cells if cell.comparison)

    @property
    def mismatches(self) -> int:
        return sum(cell.comparison.wrong for cell in self.cells if cell.comparison)

    @property
    def problems(self) -> dict[str, list[str]]:
        """By where they happened."""
        found = {}
        for server in self.servers:
            found[f"PostgreSQL {server.version}"] = server.problems
            found |= {f"PostgreSQL {server.version}, {cell.zone}": cell.problems for cell in server.cells}
        return {place: problems for place, problems in found.items() if problems}
