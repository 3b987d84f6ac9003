-- A small shop, and the background work that it needs.

CREATE ROLE shop;
GRANT shop TO pgrelay;
CREATE SCHEMA shop AUTHORIZATION shop;

SET ROLE shop;
CREATE TABLE shop.orders (id integer PRIMARY KEY, total numeric NOT NULL, paid_at timestamptz);
CREATE TABLE shop.carts (id integer PRIMARY KEY, touched_at timestamptz NOT NULL);
CREATE TABLE shop.sales_totals (taken_at timestamptz DEFAULT now(), total numeric);
CREATE TABLE shop.receipts (order_id integer PRIMARY KEY REFERENCES shop.orders);
CREATE TABLE shop.report_rows (order_id integer, total numeric);
INSERT INTO shop.orders SELECT n, 5 + n % 90 FROM generate_series(1, 20000) AS n;
INSERT INTO shop.carts SELECT n, now() - n * interval '1 hour' FROM generate_series(1, 100) AS n;

-- A payment gateway that is down for the first attempt. A sequence remembers across a rollback.
CREATE SEQUENCE shop.gateway_attempts;
CREATE PROCEDURE shop.charge(p_order_id integer) LANGUAGE plpgsql AS $$
BEGIN
    IF nextval('shop.gateway_attempts') = 1 THEN
        RAISE 'the payment gateway timed out';
    END IF;
    UPDATE shop.orders SET paid_at = now() WHERE id = p_order_id;
END
$$;
RESET ROLE;

-- Jobs and events
SELECT pgrelay.schedule_job('sales-totals', '*/2 * * * * *',
    'INSERT INTO shop.sales_totals (total) SELECT sum(total) FROM shop.orders');
SELECT pgrelay.schedule_job('expire-carts', '3 seconds',
    $$DELETE FROM shop.carts WHERE touched_at < now() - interval '2 days'$$);
SELECT pgrelay.schedule_job('exchange-rates', '4 seconds', 'TABLE shop.rate_feed');  -- no such table
SELECT pgrelay.schedule_job('month-end-close',
    pgrelay.in_zone(pgrelay.business_day('18:00', -1), 'Europe/London')::text, 'ANALYZE shop.orders');
SELECT pgrelay.schedule_job('nightly-vacuum', '0 3 * * *', 'VACUUM ANALYZE shop.orders',
    p_detached := true);
SELECT * FROM pgrelay.run_job_now('nightly-vacuum');

SELECT pgrelay.schedule_workflow('daily-report', '0 6 * * *', ARRAY[
    pgrelay.step('load',    'INSERT INTO shop.report_rows SELECT id, total FROM shop.orders'),
    pgrelay.step('convert', 'UPDATE shop.report_rows SET total = totl * 1.1'),  -- a typo
    pgrelay.step('analyze', 'ANALYZE shop.report_rows')]);
SELECT pgrelay.start_workflow('daily-report');

SELECT pgrelay.schedule_workflow('vacuum-tenants', 'manual', ARRAY[
    pgrelay.step('vacuum', 'VACUUM', p_databases := 'tenant_%', p_max_parallel := 2)]);
SELECT pgrelay.start_workflow('vacuum-tenants');

SELECT pgrelay.register_channel('send_receipt', 'sql', 'INSERT INTO shop.receipts VALUES ($1::integer)');
SELECT pgrelay.register_channel('charge_card', 'sql', 'CALL shop.charge($1::integer)',
    p_max_retries := 3, p_retry_delay := '1 second');
SELECT pgrelay.register_channel('tell_warehouse', 'webhook',  -- only the Processor holds ${...}
    '{"url": "${WAREHOUSE_URL}", "secret": "${WAREHOUSE_KEY}"}');
SELECT pgrelay.notify('send_receipt', '1001');
SELECT pgrelay.notify('charge_card', '1002');
SELECT pgrelay.notify('tell_warehouse', '{"order": 1003}');
