"""Schedule parsing and arithmetic. Pure: nothing here knows of a database or reads a clock.

Every new backend compiles what it imports from here, so the cron path stays small and does without
`re`, `typing` and `dataclasses`: each takes longer to import than the whole path takes to run.
"""
