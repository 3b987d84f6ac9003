CREATE OR REPLACE FUNCTION pgrelay._construct(VARIADIC p_arguments text[]) RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE STRICT
RETURN (pgrelay._ask(VARIADIC ARRAY['construct'] || p_arguments))[1];

-- The zone comes as typed too, since the server's spelling of it can hide what deserves a warning.
CREATE OR REPLACE FUNCTION pgrelay._modify(p_name text, p_value text, p_argument text, p_typed_zone text DEFAULT '')
RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE
RETURN (pgrelay._ask('modify', p_name, p_value, p_argument, p_typed_zone, pgrelay._is_restoring()::text))[1];

-- Dates as a comma list, or NULL for none. JSON spells a date the same under every DateStyle.
CREATE OR REPLACE FUNCTION pgrelay._date_list(p_dates date[]) RETURNS text
LANGUAGE sql IMMUTABLE STRICT
RETURN nullif(translate(to_json(p_dates)::text, '[]"', ''), '');

CREATE OR REPLACE FUNCTION pgrelay.to_schedule(spec text) RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE STRICT
RETURN pgrelay._modify('to_schedule', spec, NULL);
COMMENT ON FUNCTION pgrelay.to_schedule IS
    'A typed schedule in its canonical spelling, with plain cron in UTC; a cast keeps the text as typed.';

CREATE OR REPLACE FUNCTION pgrelay.weekly(days text, times text) RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE STRICT
RETURN pgrelay._construct('weekly', days, times);
COMMENT ON FUNCTION pgrelay.weekly IS 'On these days of every week: weekly(''mon,wed-fri'', ''09:00'').';

CREATE OR REPLACE FUNCTION pgrelay.daily(times text) RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE STRICT
RETURN pgrelay.weekly('mon-sun', times);
COMMENT ON FUNCTION pgrelay.daily IS 'Every day: daily(''04:30, 5pm'').';

CREATE OR REPLACE FUNCTION pgrelay.weekdays(times text) RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE STRICT
RETURN pgrelay.weekly('mon-fri', times);
COMMENT ON FUNCTION pgrelay.weekdays IS 'Monday to Friday.';

CREATE OR REPLACE FUNCTION pgrelay.weekends(times text) RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE STRICT
RETURN pgrelay.weekly('sat,sun', times);
COMMENT ON FUNCTION pgrelay.weekends IS 'Saturday and Sunday.';

CREATE OR REPLACE FUNCTION pgrelay.on_day_times(VARIADIC day_times text[]) RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE STRICT
RETURN pgrelay._construct(VARIADIC ARRAY['on_day_times'] || ARRAY(SELECT unnest(day_times)));
COMMENT ON FUNCTION pgrelay.on_day_times IS
    'Its own times for each day of the week: on_day_times(''mon=05:00'', ''tue=17:30,20:00'').';

CREATE OR REPLACE FUNCTION pgrelay.fortnightly(day text, times text, anchor date DEFAULT NULL)
RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN num_nulls(day, times) = 0
            THEN pgrelay._construct('fortnightly', day, times, to_json(anchor) #>> '{}') END;
COMMENT ON FUNCTION pgrelay.fortnightly IS
    'The first such day on or after the anchor (by default 2001-01-01), and every 14 days before and after it.';

CREATE OR REPLACE FUNCTION pgrelay.monthly(days text, times text) RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE STRICT
RETURN pgrelay._construct('monthly', days, times);
COMMENT ON FUNCTION pgrelay.monthly IS
    'On these days of every month that has them, negative from the end: monthly(''1,15,-1'', ''09:00'').';

CREATE OR REPLACE FUNCTION pgrelay.month_end(times text) RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE STRICT
RETURN pgrelay.monthly('-1', times);
COMMENT ON FUNCTION pgrelay.month_end IS 'On the last day of every month.';

CREATE OR REPLACE FUNCTION pgrelay.nth_dow(day text, times text, n integer) RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE STRICT
RETURN pgrelay._construct('nth_dow', day, times, n::text);
COMMENT ON FUNCTION pgrelay.nth_dow IS
    'On the nth such weekday of every month that has one; n is 1 to 5, or -1 for the last.';

CREATE OR REPLACE FUNCTION pgrelay.business_day(times text, n integer, holidays date[] DEFAULT NULL)
RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN num_nulls(times, n) = 0
            THEN pgrelay._construct('business_day', times, n::text, pgrelay._date_list(holidays)) END;
COMMENT ON FUNCTION pgrelay.business_day IS
    'On the nth day of the month that is Monday to Friday and no holiday; negative from the end.';

CREATE OR REPLACE FUNCTION pgrelay.in_zone(s pgrelay.schedule, zone text) RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE STRICT
RETURN pgrelay._modify('in_zone', s, pgrelay._known_zone(zone), pgrelay._squeezed(zone));
COMMENT ON FUNCTION pgrelay.in_zone IS 'The same days and times, on the clocks of this zone.';

CREATE OR REPLACE FUNCTION pgrelay.in_months(s pgrelay.schedule, months text) RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE STRICT
RETURN pgrelay._modify('in_months', s, months);
COMMENT ON FUNCTION pgrelay.in_months IS 'The same rule, in these months only: in_months(s, ''mar,jun,sep,dec'').';

-- NULL dates mean none: array_agg() over an empty table of holidays must not erase the schedule.
CREATE OR REPLACE FUNCTION pgrelay.except_dates(s pgrelay.schedule, dates date[]) RETURNS pgrelay.schedule
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN s IS NOT NULL THEN pgrelay._modify('except_dates', s, pgrelay._date_list(dates)) END;
COMMENT ON FUNCTION pgrelay.except_dates IS 'The same rule, without its runs on these dates.';
