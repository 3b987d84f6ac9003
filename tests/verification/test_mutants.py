"""`make verify-mutants` edits the engine's text, so a change to the engine can leave it behind."""

import shutil

import pytest

from pg_relay.install import SOURCE_ROOT
from verification.mutants import MUTANTS


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.fault)
def test_each_fault_can_still_be_planted_and_compiles(mutant, tmp_path):
    shutil.copytree(SOURCE_ROOT / "plpy", tmp_path / "plpy", ignore=shutil.ignore_patterns("__pycache__"))
    mutant.plant(tmp_path)
    [path] = tmp_path.rglob(f"schedules/{mutant.module}.py")
    source = path.read_text()
    assert source != (SOURCE_ROOT / path.relative_to(tmp_path)).read_text()
    compile(source, path, "exec")
