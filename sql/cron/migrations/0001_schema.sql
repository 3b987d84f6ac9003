CREATE SCHEMA cron;
COMMENT ON SCHEMA cron IS 'pg_cron''s API, on top of pg_relay.';
