"""Reading pg_cron's schedules as pg_cron does."""
