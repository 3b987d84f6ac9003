"""Claim and advance, finish and recover. The decisions are Python; the rows move in set-based SQL.

Nothing here waits for a row lock. What another transaction holds is left for the next poll, so one idle
`BEGIN; SELECT pgrelay.pause_job(...)` cannot stall a Processor.
"""
