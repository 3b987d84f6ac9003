"""Reading a database's jobs, runs and health for the operator's commands. Nothing here writes or prints."""
