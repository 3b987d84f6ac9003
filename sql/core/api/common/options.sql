-- Every option of a job or a channel is declared here, and nowhere else but in the public functions' arguments.
-- Checking, storing, alter_job() and the columns of the views `jobs` and `channels` follow from this list.
--
--   subject    job, channel, or one kind of job: recurring, once or workflow.
--   name       The argument's name without p_.
--   stored_in  Its column. With NULL, which is right for every new option, it is a key of the column `options`.
--   fallback   Its default, as JSON. Intervals are spelt as IntervalStyle iso_8601 spells them.
--   traits     code: it decides what runs, or as whom. private: monitors do not see it.
--              internal: alter_job() does not take it.
--   checked_by A call that raises for a bad `value`. It can also use `argument` (p_...) and `owner`.
--
-- A view's columns keep their order, so add new options at the end.
CREATE OR REPLACE VIEW pgrelay._option AS
SELECT row_number() OVER () AS position, subject, name, type::regtype::text AS type, stored_in,
       fallback::jsonb AS fallback, traits::text[] AS traits, checked_by
FROM (VALUES
    ('recurring', 'spec', 'text', 'spec', NULL, NULL, NULL),
    ('recurring', 'timezone', 'text', 'timezone', NULL, NULL, NULL),
    ('recurring', 'start_at', 'timestamptz', 'start_at', NULL, NULL, 'pgrelay._check_instant(argument, value)'),
    ('once', 'at', 'timestamptz', 'start_at', NULL, NULL, 'pgrelay._check_instant(argument, value)'),
    ('job', 'payload', 'text', 'payload', NULL, '{code,private}', $$pgrelay._check_size('the payload', value)$$),
    ('job', 'channel', 'text', 'channel', NULL, '{code}', NULL),
    ('job', 'expire_at', 'timestamptz', 'expire_at', NULL, NULL, NULL),
    ('job', 'detached', 'boolean', 'detached', 'false', NULL, NULL),
    ('job', 'run_as', 'text', 'run_as', NULL, '{code}', NULL),
    ('job', 'timeout', 'interval', 'timeout', NULL, NULL, 'pgrelay._check_duration(argument, value)'),
    ('job', 'max_lateness', 'interval', 'max_lateness', NULL, NULL, 'pgrelay._check_duration(argument, value)'),
    ('job', 'max_retries', 'integer', 'max_retries', NULL, NULL, 'pgrelay._check_count(argument, value, 0)'),
    ('job', 'concurrency_key', 'text', 'concurrency_key', NULL, '{private}',
     $$pgrelay._check_name('the concurrency key', value)$$),
    ('job', 'settings', 'jsonb', 'settings', NULL, '{code,private}', 'pgrelay._check_settings(value)'),
    ('job', 'database', 'text', 'database', NULL, '{code}', NULL),  -- See _check_place().
    ('job', 'login', 'boolean', 'login', 'false', '{code}', NULL),
    ('job', 'on_failure', 'text', 'on_failure', NULL, NULL, 'pgrelay._channel_for(owner, value)'),
    ('job', 'log', 'text', 'log_mode', '"all"', NULL, $$pgrelay._check_choice(argument, value, '{all,errors}')$$),
    ('job', 'node', 'text', 'node', NULL, NULL, NULL),  -- The row holds its id; see _options_of().

    ('channel', 'action_type', 'text', 'action_type', NULL, NULL, NULL),
    ('channel', 'action', 'text', 'action', NULL, '{private}', $$pgrelay._check_size('the action', value)$$),
    ('channel', 'max_retries', 'integer', 'max_retries', NULL, NULL, 'pgrelay._check_count(argument, value, 0)'),
    ('channel', 'retry_delay', 'interval', 'retry_delay', '"PT10S"', NULL,
     $$pgrelay._check_duration(argument, nullif(value, '0'))$$),
    ('channel', 'max_concurrency', 'integer', 'max_concurrency', NULL, NULL, 'pgrelay._check_count(argument, value, 1)'),
    ('channel', 'timeout', 'interval', 'timeout', NULL, NULL, $$pgrelay._check_duration(argument, value, '12 hours')$$),
    ('channel', 'senders', 'text[]', 'senders', NULL, NULL, 'pgrelay._check_role(unnest(value))'),
    ('channel', 'node_restricted', 'boolean', 'node_restricted', 'false', NULL, NULL),

    ('channel', 'batch', 'boolean', NULL, NULL, NULL, NULL),
    ('channel', 'rate_limit', 'integer', NULL, NULL, NULL, 'pgrelay._check_count(argument, value, 1)'),
    ('channel', 'rate_period', 'interval', NULL, '"PT1S"', NULL, $$pgrelay._check_duration(argument, value, '366 days')$$),
    ('channel', 'on_failure', 'text', NULL, NULL, NULL, 'pgrelay._channel_for(owner, value)'),
    ('channel', 'workers', 'text[]', NULL, NULL, NULL, 'pgrelay._check_role(unnest(value))'),
    ('job', 'atomic', 'boolean', NULL, 'false', NULL, NULL),
    ('recurring', 'jitter', 'interval', NULL, NULL, NULL, $$pgrelay._check_duration(argument, value, '366 days')$$),
    ('job', 'slow_after', 'interval', NULL, NULL, NULL, 'pgrelay._check_duration(argument, value)'),
    ('job', 'on_success', 'text', NULL, NULL, NULL, 'pgrelay._channel_for(owner, value)'),
    ('recurring', 'catch_up', 'boolean', NULL, 'false', NULL, NULL),
    ('workflow', 'graph', 'bigint', NULL, NULL, '{code,internal}', NULL),
    ('workflow', 'max_runs', 'integer', NULL, '1', NULL, 'pgrelay._check_count(argument, value, 1)'),
    ('recurring', 'role_defaults', 'boolean', NULL, 'false', NULL, NULL),
    ('channel', 'priority', 'integer', NULL, '0', NULL, NULL),
    ('channel', 'owner', 'text', NULL, NULL, NULL, 'pgrelay._check_role(value)'),
    ('workflow', 'inputs', 'text[]', NULL, NULL, NULL, $$pgrelay._check_name('a key of p_inputs', unnest(value))$$),
    ('job', 'on_rows', 'text', NULL, NULL, '{code}', 'pgrelay._channel_for(owner, value)'),
    ('job', 'fail_on_rows', 'boolean', NULL, 'false', '{code}', NULL),
    ('recurring', 'window', 'text', NULL, NULL, NULL, 'pgrelay._check_window(value)'),
    ('recurring', 'delay', 'interval', NULL, NULL, NULL, $$pgrelay._check_duration(argument, value, '366 days')$$),
    ('job', 'server', 'text', NULL, NULL, '{code}', NULL),
    ('channel', 'log', 'text', NULL, '"all"', NULL, $$pgrelay._check_choice(argument, value, '{all,errors}')$$),
    ('workflow', 'batch', 'boolean', NULL, 'false', NULL, NULL),
    ('recurring', 'settle', 'boolean', NULL, 'true', NULL, NULL),
    ('recurring', 'requires', 'text[]', NULL, NULL, NULL, $$pgrelay._check_name('a name in p_requires', unnest(value))$$)
) AS o (subject, name, type, stored_in, fallback, traits, checked_by);
