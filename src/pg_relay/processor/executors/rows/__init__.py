"""p_on_rows and p_fail_on_rows: what becomes of the rows that a job's or a step's own SQL returns."""
