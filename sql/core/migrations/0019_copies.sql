-- Release 0.2.0 named the columns in a cluster's publications, which would hold back those that migrations add.
DO $$
DECLARE
    v_statement text;
BEGIN
    IF NOT EXISTS (SELECT FROM pgrelay._identity) THEN
        RETURN;
    END IF;
    FOR v_statement IN
        SELECT format('ALTER PUBLICATION %I SET TABLE %s', pubname, string_agg(
                   format('%I.%I', schemaname, tablename) || coalesce(' WHERE (' || rowfilter || ')', ''), ', '))
        FROM pg_catalog.pg_publication_tables WHERE pubname IN ('pg_relay', 'pg_relay_history') GROUP BY pubname
    LOOP
        EXECUTE v_statement;
    END LOOP;
END
$$;

-- Copies start out paused.
CREATE TABLE pgrelay._original (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    origin text,
    row_stamp text,
    pauses_copies boolean
);
COMMENT ON TABLE pgrelay._original IS 'One row, which names the database that may launch. Any other that holds it is a copy.';
COMMENT ON COLUMN pgrelay._original.origin IS 'That database''s _origin(). NULL until a Processor or worker connects.';
COMMENT ON COLUMN pgrelay._original.row_stamp IS 'This row''s _row_stamp() in that database.';
COMMENT ON COLUMN pgrelay._original.pauses_copies IS 'Set by pause_copies(). NULL turns to true once something has been launched.';
ALTER TABLE pgrelay._original OWNER TO pgrelay_owner;

-- What pause_copies(true) stored still holds, so a paused copy stays paused. after_install.sql does the rest.
INSERT INTO pgrelay._original (origin, pauses_copies)
SELECT max(origin), CASE WHEN max(origin) IS NOT NULL THEN true END FROM pgrelay._pause;
UPDATE pgrelay._pause SET origin = NULL;
COMMENT ON TABLE pgrelay._pause IS 'One row, set by pause_all().';
COMMENT ON COLUMN pgrelay._pause.origin IS 'Not used. See _original.';
