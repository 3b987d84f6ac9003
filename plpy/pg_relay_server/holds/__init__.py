"""What keeps a due run of a job from starting: a freeze, a window, late commits, or a job that it requires.

A claim puts its locked rows through `gate.let_through()`. A row that must wait is *held*: its run_at becomes
the time to look at it again, so it is not due, takes no session and hides no other row. Its column `hold`
says why, in the words of `problems` and `held_runs`. sql/core/api/holds/ reads that, and decides nothing.

`plan` and `policy` decide, and `store` holds the SQL.
"""
