-- The calculators run with the caller's rights, so the caller needs what they call, too.
-- None of these reads or writes a table.
GRANT EXECUTE ON FUNCTION
    pgrelay._next_run, pgrelay.preview, pgrelay.describe, pgrelay.check_spec,
    pgrelay._next_run_in, pgrelay._next_runs_in, pgrelay._spec_remarks, pgrelay._squeezed,
    pgrelay._known_zone, pgrelay._checked_zone, pgrelay._checked_spec, pgrelay._checked_time, pgrelay._is_restoring,
    pgrelay._spec_facts, pgrelay._first_occurrence, pgrelay._companion_installed,
    pgrelay._next_at, pgrelay._next_or_refusal, pgrelay._engine, pgrelay._ask, pgrelay._instant,
    pgrelay._zone_or_session, pgrelay._zone_offsets, pgrelay._interval_bytes
TO PUBLIC;
