-- What a user of release 0.1.0 or later may have stored. Nothing here comes due by itself while a test runs.

CREATE SCHEMA app;
CREATE TABLE app.effect (what text);
GRANT USAGE ON SCHEMA app TO PUBLIC;
GRANT INSERT, SELECT ON app.effect TO PUBLIC;

SELECT pgrelay.register_channel('mark', 'sql', 'INSERT INTO app.effect VALUES ($1)');
SELECT pgrelay.register_channel('limited', 'sql', 'INSERT INTO app.effect VALUES ($1)', 3, '1 day', 2, '1 minute',
                                ARRAY[:'user'], true);
SELECT pgrelay.register_channel('mail', 'notify', '{"to": ["ops@example.com"], "subject": "Alert"}');
SELECT pgrelay.register_channel('held', 'sql', 'INSERT INTO app.effect VALUES ($1)'), pgrelay.pause_channel('held');
SELECT pgrelay.register_channel('dropped', 'sql', 'SELECT 1'), pgrelay.drop_channel('dropped');
SELECT pgrelay.set_retention('40 days', '400 days', '50 days');

CREATE TABLE app.calendar (name text PRIMARY KEY, schedule pgrelay.schedule, next_at timestamptz);
INSERT INTO app.calendar (name, schedule) VALUES
    ('daily', pgrelay.daily('06:00, 18:30')),
    ('weekdays', pgrelay.weekdays('09:00')),
    ('weekends', pgrelay.weekends('10:00')),
    ('weekly', pgrelay.weekly('mon,thu', '07:00')),
    ('day times', pgrelay.on_day_times('mon=05:00', 'tue=17:30')),
    ('fortnightly', pgrelay.fortnightly('fri', '12:00', '2024-01-05')),
    ('monthly', pgrelay.monthly('1,-2', '01:00')),
    ('month end', pgrelay.month_end('23:00')),
    ('nth weekday', pgrelay.nth_dow('tue', '03:00', 2)),
    ('business day', pgrelay.business_day('17:00', -1, '{2030-12-31}')),
    ('zone', pgrelay.in_zone(pgrelay.daily('02:30'), 'Europe/Berlin')),
    ('months', pgrelay.in_months(pgrelay.month_end('20:00'), 'mar,jun,sep,dec')),
    ('exceptions', pgrelay.except_dates(pgrelay.daily('08:00'), '{2030-03-31}'));

-- Each job writes its own name to app.effect.
CREATE FUNCTION app.mark(name text) RETURNS text RETURN format('INSERT INTO app.effect VALUES (%L)', name);
SELECT pgrelay.schedule_job(name, spec, app.mark(name), p_start_at := now() + '1 year', p_timezone := zone)
FROM (VALUES ('cron', '*/5 1-6 * * MON-FRI', 'Asia/Tokyo'), ('macro', '@daily', 'UTC'), ('interval', '90 seconds', NULL)
      UNION ALL SELECT name, schedule::text, NULL FROM app.calendar) AS job (name, spec, zone);
SELECT pgrelay.schedule_job(
    'every option', '1 day', app.mark('every option'), p_expire_at := now() + '5 years', p_detached := true,
    p_run_as := :'user', p_timeout := '1 hour', p_timezone := 'UTC', p_start_at := now() + '1 year',
    p_max_lateness := '2 hours', p_max_retries := 2, p_concurrency_key := 'key', p_settings := '{"work_mem": "9MB"}',
    p_database := current_database(), p_on_failure := 'mark', p_log := 'errors');
SELECT pgrelay.schedule_job('login', '1 day', app.mark('login'), p_run_as := :'user', p_login := true,
                            p_start_at := now() + '1 year');
SELECT pgrelay.schedule_job('on a channel', '1 day', 'on a channel', 'mark', p_start_at := now() + '1 year');
SELECT pgrelay.schedule_once('once', now() + '1 year', app.mark('once'));
SELECT pgrelay.schedule_job('paused', '1 second', app.mark('paused')), pgrelay.pause_job('paused');
SELECT cron.alter_job(cron.schedule('from pg_cron', '0 3 * * *', app.mark('from pg_cron')), active := false);
SELECT pgrelay.schedule_job('withdrawn', '1 day', 'SELECT 1');
SELECT pgrelay.unschedule_job('withdrawn');

SELECT pgrelay.notify('mark', repeat('a long payload ', 20000), now() + '1 year', now() + '2 years', 'key');
SELECT pgrelay.notify('mail', 'Zürich', now() + '1 year');
SELECT pgrelay.notify('held', 'held');
SELECT pgrelay.cancel(pgrelay.notify('mark', 'cancelled', now() + '1 year'));

-- These are due. Running them leaves history of each kind, and retries that wait.
SELECT pgrelay.register_channel('failing', 'sql', 'SELECT 1 / 0', 1, '1 day');
SELECT pgrelay.notify('mark', 'done'), pgrelay.notify('failing', 'retried');
SELECT pgrelay.notify('mark', 'expired', now() - interval '2 hours', now() - interval '1 hour');
SELECT pgrelay.schedule_once('ran', now(), $$DO 'BEGIN RAISE WARNING ''noted''; END'$$);
SELECT pgrelay.schedule_once('failed', now(), 'SELECT 1 / 0');
SELECT pgrelay.schedule_once('too late', now() - interval '1 hour', 'SELECT 1', p_max_lateness := '1 minute');
SELECT pgrelay.schedule_once('snapshot', now(), p_channel := 'pg_relay.health');
