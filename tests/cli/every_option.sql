-- A database that uses every option. :user stands for a pgrelay_user, and :worker for a role granted to pgrelay.

SELECT pgrelay.register_server('far', 'host=db.example user=jobs password=${FAR}', ARRAY[':user']);
SELECT pgrelay.register_channel('a-mail', 'notify', '{"to": "ops@example.com", "subject": "It''s down"}');
SELECT pgrelay.register_channel('b-work', 'sql', 'SELECT $1, $$x$$', p_max_retries := 3, p_retry_delay := '90 s',
    p_max_concurrency := 2, p_timeout := '1 minute', p_senders := ARRAY[':user'], p_node_restricted := true,
    p_rate_limit := 5, p_rate_period := '1 day -1 hour', p_on_failure := 'a-mail', p_priority := -3);
-- In order of name, ping would come before the channel that it needs.
SELECT pgrelay.register_channel('pong', 'sql', 'SELECT 1', p_on_failure := 'b-work', p_senders := '{}');
SELECT pgrelay.register_channel('ping', 'sql', 'SELECT 1', p_on_failure := 'pong', p_batch := false, p_log := 'errors');
SELECT pgrelay.pause_channel('ping');
SELECT pgrelay.register_channel('code', 'worker', NULL, p_workers := ARRAY[':worker']);
GRANT pgrelay_worker TO :user;
SELECT pgrelay.register_channel('owned', 'worker', NULL, p_owner := ':user');
SELECT pgrelay.register_channel('hook', 'webhook', '{"url": "https://hooks.example/a?b=c", "method": "PUT"}');
SELECT pgrelay.register_channel('backup', 'command', 'nightly-dump');
SELECT pgrelay.set_alert('all', 'a-mail');
SELECT pgrelay.set_alert('hourly', 'hook', '{slow,failing}', 'billing\_%');

SELECT pgrelay.schedule_job('everything', '0 3 * * *', E'SELECT ''a\\b'',\n  $$x$$, $q$y$q$;\nSELECT 2 -- $',
    p_timezone := 'Asia/Tokyo', p_start_at := '2090-01-01 09:00:00.5+09', p_expire_at := '2099-01-01',
    p_detached := true, p_run_as := ':worker', p_timeout := '36 hours', p_max_lateness := '1 month 2 days',
    p_max_retries := 0, p_concurrency_key := 'k', p_settings := '{"work_mem": "64MB", "app.x": 1.50}',
    p_database := 'postgres', p_login := true, p_on_failure := 'a-mail', p_log := 'errors', p_atomic := true,
    p_jitter := '1.5 s', p_slow_after := '2 minutes', p_on_success := 'pong',
    p_on_rows := 'a-mail', p_fail_on_rows := true, p_role_defaults := true);
SELECT pgrelay.schedule_job(E'odd \'\\ "né"\r\n\x1b[2J\u202e 🦀', pgrelay.weekdays('9am')::text,
    E'crlf\r\nspace \n', p_channel := 'b-work');
SELECT pgrelay.schedule_job('hourly', '@hourly', 'SELECT 1', p_catch_up := true,
    p_window := 'Sat, Sun 10pm-6am', p_delay := '5 minutes');
-- In order of name and kind, this would come before the job that it requires.
SELECT pgrelay.schedule_job('after', '@daily', 'SELECT 1', p_requires := '{hourly}', p_settle := false);
SELECT pgrelay.add_freeze('year''s end', '[2090-12-24 00:00+01,2091-01-02 06:30:00.5+01)', 'hour*');
SELECT pgrelay.add_freeze('for good', '[2095-01-01 00:00Z,)');
SELECT pgrelay.schedule_job('by-hand', 'manual', p_channel := 'pong');
SELECT pgrelay.pause_job('by-hand');
SELECT pgrelay.schedule_job('over-there', '@daily', 'SELECT 1', p_server := 'far', p_database := 'theirs');
SELECT pgrelay.schedule_workflow('estate', '@daily', ARRAY[
    pgrelay.step('tenants', 'VACUUM', p_databases := 'tenant_%', p_max_parallel := 2),
    pgrelay.step('there', 'SELECT 1', p_server := 'far', p_database := 'theirs')], p_database := 'postgres');
SELECT pgrelay.schedule_once('some-day', '2090-06-01 12:00+02', 'SELECT 1');
SELECT pgrelay.pause_job('some-day');

SELECT pgrelay.schedule_workflow('flow', '@daily', ARRAY[
    pgrelay.step('it''s first', E'SELECT ''a'';\nSELECT 2', p_atomic := true, p_timeout := '1 day -2 hours'),
    pgrelay.step('gate', p_wait_for := 'true', p_when := $$'x' > ''$$, p_after := '{}'),
    pgrelay.step('quick', 'SELECT 1', p_batch := true), pgrelay.step('alone', 'SELECT 1', p_batch := false),
    pgrelay.step('ask', p_signal := 'it''s fine', p_senders := '{pgrelay_monitor}', p_delay := '1 day 2 hours'),
    pgrelay.step('each', p_for_each := $$VALUES ('SELECT 1')$$, p_max_parallel := 3, p_max_retries := 0,
                 p_on_rows := 'hook', p_fail_on_rows := true),
    pgrelay.step('tell', p_channel := 'pong', p_after := '{it''s first,each}', p_always := true)
], p_max_runs := 2, p_catch_up := true, p_timeout := '6 hours', p_login := true, p_role_defaults := true);
SELECT pgrelay.pause_job('flow');

SET ROLE ":user";
SELECT pgrelay.schedule_workflow('my-flow', 'manual', ARRAY[pgrelay.step('only', 'SELECT 1')], p_batch := true, p_inputs := '{who,"how much"}');
SELECT pgrelay.schedule_job('mine', '90 minutes', 'SELECT current_user');
SELECT pgrelay.schedule_job('mine-there', '90 minutes', 'SELECT 1', p_server := 'far');
RESET ROLE;
