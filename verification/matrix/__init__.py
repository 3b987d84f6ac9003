"""`make verify`: every supported PostgreSQL by every session zone, and the report of what happened."""
