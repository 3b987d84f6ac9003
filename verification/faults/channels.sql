-- The channels of the workload. Each hands its payload to the witness.
SELECT pgrelay.register_channel(name, 'sql', 'SELECT witness.act($1::jsonb)', p_max_retries := retries,
                                p_retry_delay := '200 ms', p_max_concurrency := concurrency,
                                p_batch := name NOT IN ('keyed', 'limited'))
FROM (VALUES ('plain', 0, NULL), ('keyed', 0, NULL), ('limited', 0, 2), ('flaky', 10, NULL), ('jobs', 0, NULL))
    AS channel (name, retries, concurrency);
SELECT pgrelay.register_channel(
    'merged', 'sql',
    $$INSERT INTO witness.merge SELECT $1::jsonb ->> 0, ($1::jsonb -> 1)::integer, true FROM pg_sleep(0.15)$$,
    p_max_retries := 10, p_retry_delay := '200 ms');
-- At the usual 10 seconds, few retries of ad-hoc jobs would meet a fault.
UPDATE pgrelay.channel SET retry_delay = '200 ms' WHERE name = 'pg_relay.adhoc';
