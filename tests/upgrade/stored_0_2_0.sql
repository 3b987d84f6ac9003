-- What release 0.2.0 adds to stored.sql. A Processor runs what is due, and leaves the rest unfinished.

CREATE TABLE app.go ();
CREATE TABLE app.covered (name text, period tstzrange);
GRANT SELECT, INSERT ON app.go, app.covered TO PUBLIC;
CREATE FUNCTION app.cover(name text) RETURNS text
RETURN format('INSERT INTO app.covered VALUES (%L, pgrelay.period())', name);

INSERT INTO app.calendar (name, schedule) VALUES
    ('rule', 'DTSTART;TZID=Europe/Paris:20270104T090000 RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,TH'),
    ('rule in a POSIX zone', 'DTSTART;TZID="GMT+0100":20270104T090000 RRULE:FREQ=DAILY'),
    ('value in a POSIX zone', pgrelay.in_zone(pgrelay.daily('09:00'), 'UTC+3'));
SELECT pgrelay.schedule_job(name, spec, app.mark(name), p_start_at := now() + '1 year', p_timezone := zone)
FROM (VALUES ('words', 'every 5 minutes', NULL), ('doubtful', '0 9 13 * FRI', NULL),
             ('POSIX zone', '0 9 * * *', '(UTC-05:00) Eastern Time')
      UNION ALL SELECT name, schedule::text, NULL FROM app.calendar WHERE name ~ 'rule|POSIX') AS job (name, spec, zone);
SELECT pgrelay.schedule_job('manual', 'manual', app.mark('manual'));
SELECT pgrelay.schedule_job(
    'every newer option', '1 day', app.mark('every newer option'), p_start_at := now() + '1 year', p_atomic := true,
    p_jitter := '1 minute', p_slow_after := '1 hour', p_on_success := 'held for good', p_role_defaults := true,
    p_login := true, p_run_as := :'user')
FROM pgrelay.register_channel('held for good', 'sql', 'SELECT $1'), pgrelay.pause_channel('held for good');

SELECT pgrelay.register_channel('hook', 'webhook', '{"url": "https://example.com/hook", "secret": "${KEY}"}');
SELECT pgrelay.register_channel('hooks', 'webhook', '{"from_payload": ["url"], "secret": "${KEY}"}');
SELECT pgrelay.register_channel('mails', 'email', '{"from_payload": ["to"]}', p_max_retries := 4);
SELECT pgrelay.register_channel('code', 'worker', NULL, p_workers := ARRAY[:'user'], p_on_failure := 'held for good');
SELECT pgrelay.register_channel('alone', 'sql', 'INSERT INTO app.effect VALUES ($1)', p_batch := false);
SELECT pgrelay.notify('hook', '{}', now() + '1 year'), pgrelay.notify('code', '{}', now() + '1 year');

-- Two run, and use up the day's allowance.
SELECT pgrelay.register_channel('rationed', 'sql', 'SELECT $1', p_rate_limit := 2, p_rate_period := '1 day');
SELECT pgrelay.register_channel('analyzes', 'sql', 'ANALYZE pg_class', p_on_failure := 'rationed');
SELECT pgrelay.notify('rationed', n::text) FROM generate_series(1, 5) AS n;

SELECT pgrelay.notify('held', 'merged', p_merge_key := 'key') FROM generate_series(1, 3);
SELECT pgrelay.notify('held', 'keyed ' || n, p_concurrency_key := 'key') FROM generate_series(1, 3) AS n;

-- An event that fails for good, and an alert that is open because of a job that does.
SELECT pgrelay.register_channel('hopeless', 'sql', 'INSERT INTO app.effect SELECT $1 WHERE 1 / (SELECT count(*) FROM app.go) > 0');
SELECT pgrelay.notify('hopeless', 'failed at first');
SELECT pgrelay.register_channel('alerts', 'sql', 'SELECT $1');
SELECT pgrelay.schedule_job('out_of_order', 'manual', 'SELECT 1 / 0');
SELECT pgrelay.run_job_now('out_of_order');
SELECT pgrelay.set_alert('ops', 'alerts', '{failing}', 'out%');

-- One run waits between its steps, one has failed on an item, and one waits for room.
SELECT pgrelay.schedule_workflow('waiting flow', 'manual', ARRAY[
    pgrelay.step('first', app.mark('first step') || '; SELECT pgrelay.set_output(''7'')', p_atomic := true),
    pgrelay.step('wait', p_wait_for := 'EXISTS (SELECT FROM app.go)'),
    pgrelay.step('last', $$INSERT INTO app.effect VALUES (concat('last step ', pgrelay.input(), pgrelay.output('first')))$$)]);
SELECT pgrelay.start_workflow('waiting flow', '1');
SELECT pgrelay.start_workflow('waiting flow', '2');
SELECT pgrelay.schedule_workflow('broken flow', 'manual', ARRAY[
    pgrelay.step('items', $$INSERT INTO app.effect SELECT 'item ' || pgrelay.item()
                            WHERE 1 / (pgrelay.item()::integer + (SELECT count(*) FROM app.go)) >= 0$$,
                 p_for_each := 'SELECT generate_series(0, 2)'),
    pgrelay.step('after', app.mark('after the items'))]);
SELECT pgrelay.start_workflow('broken flow');

-- One job has a period behind it. Another has a backfill of three days that has not begun.
SELECT pgrelay.schedule_job('periodic', '1 day', app.cover('periodic'));
SELECT pgrelay.run_job_now('periodic');
SELECT pgrelay.schedule_job('backfilled', '1 day', app.cover('backfilled'), p_catch_up := true, p_timezone := 'UTC');
SELECT pgrelay.backfill('backfilled', '2020-01-01 00:00+00', '2020-01-04 00:00+00');
SELECT pgrelay.pause_job('backfilled');
