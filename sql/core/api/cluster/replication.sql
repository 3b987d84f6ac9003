-- Making the nodes' copies agree, whatever order their changes arrive in.
--
-- Each subscription delivers one node's changes in order, but nothing orders two subscriptions, and a
-- returning node replays changes to rows that are no longer its own. So every node publishes only rows of
-- which it is the one writer:
--
--   lease, log, health_snapshot    by their range of ids
--   _heartbeat, _shared_setting    by a node id in the key
--   queue, _takeover               by term
--
-- The term is part of the queue's replica identity, so an update or delete from an earlier writer finds no
-- row and is skipped. The first write by a new writer raises the term; that moves the row into its
-- publication's filter, and PostgreSQL sends it whole, as an insert. Inserts are the one thing left to weigh.
--
-- _enrol() attaches these triggers. What a subscription writes is not sent on (origin = none).

-- Later than p_term, and from the clock if that is later still, so that of two rivals the last one wins.
CREATE OR REPLACE FUNCTION pgrelay._term_after(p_term bigint) RETURNS bigint
LANGUAGE sql VOLATILE
RETURN greatest(p_term / 1024 + 1, pgrelay._to_micros(clock_timestamp()) / 1000) * 1024 + pgrelay._this_node();

CREATE OR REPLACE FUNCTION pgrelay._on_job_created() RETURNS trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.term := pgrelay._this_node();
    INSERT INTO pgrelay._unchecked_job VALUES (NEW.id);
    RETURN NEW;
END
$$;

-- This node writes a row that another node wrote last. An adoption takes its term from the clock, so it
-- outranks a first write that the row's old home makes later, not yet knowing.
CREATE OR REPLACE FUNCTION pgrelay._on_first_write() RETURNS trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET datestyle = iso SET intervalstyle = postgres AS $$
DECLARE
    v_node smallint := pgrelay._this_node();
    v_term bigint := CASE WHEN OLD.node_id <> v_node AND NEW.node_id = v_node THEN pgrelay._term_after(OLD.term)
                          ELSE (OLD.term / 1024 + 1) * 1024 + v_node END;
BEGIN
    INSERT INTO pgrelay._takeover (queue_id, term) VALUES (OLD.id, v_term);
    IF TG_OP = 'DELETE' THEN
        RETURN OLD;
    END IF;
    NEW.term := v_term;
    -- An unchanged value that is stored out of line is not in the WAL, and the insert would arrive without it.
    RETURN NEW::text::pgrelay.queue;
END
$$;

-- This node gives one of its jobs to another.
CREATE OR REPLACE FUNCTION pgrelay._on_job_moved() RETURNS trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pgrelay.lease WHERE job_name = OLD.job_name AND node_id = OLD.node_id)
       OR EXISTS (SELECT FROM pgrelay.queue WHERE workflow_id = OLD.id AND node_id = OLD.node_id) THEN
        RAISE object_in_use USING
            MESSAGE = format('job "%s" is running, so it cannot move to node "%s"',
                             OLD.job_name, pgrelay._node_name(NEW.node_id)),
            HINT = 'Pause it and let the run finish, or call pgrelay.stop_job(); then register it again.';
    END IF;
    RETURN NEW;
END
$$;

-- Subscriptions take turns at the queue, or two could deadlock over the same rows. One that applies an update
-- or delete locks the row before any trigger fires, so the sender asks for the turn ahead of the statement.
CREATE OR REPLACE FUNCTION pgrelay._on_queue_statement() RETURNS trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_request tid;
BEGIN
    INSERT INTO pgrelay._turn_request DEFAULT VALUES RETURNING ctid INTO v_request;
    DELETE FROM pgrelay._turn_request WHERE ctid = v_request;
    RETURN NULL;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._on_request_received() RETURNS trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    LOCK TABLE pgrelay._merge_turn IN EXCLUSIVE MODE;
    RETURN NULL;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._on_takeover_received() RETURNS trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    LOCK TABLE pgrelay._merge_turn IN EXCLUSIVE MODE;
    WITH void AS (DELETE FROM pgrelay.queue WHERE id = NEW.queue_id AND term < NEW.term RETURNING id, job_name)
    INSERT INTO pgrelay._unchecked_job SELECT id FROM void WHERE job_name IS NOT NULL;
    RETURN NEW;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._on_row_received() RETURNS trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        LOCK TABLE pgrelay._merge_turn IN EXCLUSIVE MODE;
        DELETE FROM pgrelay.queue WHERE id = NEW.id AND term < NEW.term;
        IF EXISTS (SELECT FROM pgrelay.queue WHERE id = NEW.id)
           OR EXISTS (SELECT FROM pgrelay._takeover WHERE queue_id = NEW.id AND term > NEW.term) THEN
            RETURN NULL;
        END IF;
    END IF;
    IF NEW.job_name IS NOT NULL OR NEW.job_id IS NOT NULL THEN
        INSERT INTO pgrelay._unchecked_job VALUES (coalesce(NEW.job_id, NEW.id));
    END IF;
    IF NEW.node_id = pgrelay._this_node() THEN
        PERFORM pgrelay._wake(NEW.run_at);
    END IF;
    RETURN NEW;
END
$$;

-- Any node may change a setting, and installing seeds some on every node, so those tables are not published.
-- Each node publishes its own last version of each row instead (JSON null if it deleted the row), and the
-- latest is copied into the table.
CREATE OR REPLACE FUNCTION pgrelay._setting_key(p_table text) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT key FROM pgrelay._shared_tables() WHERE name = p_table);

-- These settings change as often as a workflow runs, but only on the job's home node. So applying one takes no table lock,
-- and deleting one that no other node has written leaves no tombstone in _shared_setting.
CREATE OR REPLACE FUNCTION pgrelay._has_one_writer(p_table text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN p_table IN ('_coverage', '_past_job');

-- init_cluster() fills _shared_setting with plans that are made while it is empty, so they are held to its index.
CREATE OR REPLACE FUNCTION pgrelay._on_setting_changed() RETURNS trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET intervalstyle = iso_8601
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_value jsonb := coalesce(to_jsonb(NEW), 'null');
    v_key text := coalesce(to_jsonb(NEW), to_jsonb(OLD)) ->> pgrelay._setting_key(TG_TABLE_NAME);
BEGIN
    IF TG_OP = 'DELETE' AND pgrelay._has_one_writer(TG_TABLE_NAME) AND NOT EXISTS (
        SELECT FROM pgrelay._shared_setting
        WHERE table_name = TG_TABLE_NAME::text AND key = v_key AND node_id <> pgrelay._this_node()
    ) THEN
        DELETE FROM pgrelay._shared_setting WHERE table_name = TG_TABLE_NAME::text AND key = v_key;
        RETURN NULL;
    END IF;
    INSERT INTO pgrelay._shared_setting (node_id, table_name, key, term, value)
    SELECT pgrelay._this_node(), TG_TABLE_NAME, v_key,
           -- What a joining node brings must lose to whatever the cluster has.
           CASE WHEN (SELECT joined FROM pgrelay._identity) THEN pgrelay._term_after(max(term))
                ELSE pgrelay._this_node() END,
           v_value
    FROM pgrelay._shared_setting WHERE table_name = TG_TABLE_NAME::text AND key = v_key
    ON CONFLICT (table_name, key, node_id) DO UPDATE SET term = excluded.term, value = excluded.value;
    RETURN NULL;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._latest_settings(p_table text) RETURNS TABLE (key text, value jsonb)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT DISTINCT ON (s.key) s.key, s.value FROM pgrelay._shared_setting AS s
    WHERE s.table_name = p_table ORDER BY s.key, s.term DESC;
END;

-- Rewrites each row that an install made or changed, so that the trigger above shares it.
CREATE OR REPLACE FUNCTION pgrelay._share_settings() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET intervalstyle = iso_8601 AS $$
DECLARE
    v_table record;
BEGIN
    FOR v_table IN SELECT * FROM pgrelay._shared_tables() WHERE kind = 'setting' LOOP
        EXECUTE format('UPDATE pgrelay.%I AS t SET %2$I = t.%2$I WHERE NOT EXISTS (
                            SELECT FROM pgrelay._latest_settings($1) AS s
                            WHERE s.key = t.%2$I::text AND to_jsonb(t) @> s.value)',
                       v_table.name, v_table.key) USING v_table.name;
    END LOOP;
END
$$;

-- Copies the latest version of a row into its table.
CREATE OR REPLACE FUNCTION pgrelay._apply_setting(p_table text, p_key text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_table regclass := format('pgrelay.%I', p_table);
    v_key text := pgrelay._setting_key(p_table);
    v_value jsonb;
    v_columns text;
    v_excluded text;
BEGIN
    IF NOT pgrelay._has_one_writer(p_table) THEN
        -- Waits for a local change that is under way, which may be the later one.
        EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', v_table);
    END IF;
    SELECT value INTO v_value FROM pgrelay._shared_setting
    WHERE table_name = p_table AND key = p_key ORDER BY term DESC LIMIT 1;
    IF coalesce(v_value, 'null') = 'null' THEN
        EXECUTE format('DELETE FROM %1$s WHERE %2$I = (jsonb_populate_record(NULL::%1$s, $1)).%2$I', v_table, v_key)
        USING jsonb_build_object(v_key, p_key);
        RETURN;
    END IF;
    SELECT string_agg(quote_ident(attname), ', '), string_agg('excluded.' || quote_ident(attname), ', ')
    INTO v_columns, v_excluded
    FROM pg_attribute WHERE attrelid = v_table AND v_value ? attname::text;
    EXECUTE format('INSERT INTO %1$s (%2$s) SELECT %2$s FROM jsonb_populate_record(NULL::%1$s, $1)
                    ON CONFLICT (%3$I) DO UPDATE SET (%2$s) = ROW (%4$s)',
                   v_table, v_columns, v_key, v_excluded) USING v_value;
END
$$;

CREATE OR REPLACE FUNCTION pgrelay._on_setting_received() RETURNS trigger
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    LOCK TABLE pgrelay._merge_turn IN EXCLUSIVE MODE;
    PERFORM pgrelay._apply_setting(coalesce(NEW.table_name, OLD.table_name), coalesce(NEW.key, OLD.key));
    RETURN NULL;
END
$$;

-- Adds those that are missing.
CREATE OR REPLACE FUNCTION pgrelay._attach_triggers() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_node smallint := pgrelay._this_node();
    v_trigger record;
BEGIN
    FOR v_trigger IN
        SELECT * FROM (VALUES
            ('queue', 'job_created', '_on_job_created', 'BEFORE INSERT', 'NEW.job_name IS NOT NULL'),
            ('queue', 'first_write', '_on_first_write', 'BEFORE UPDATE OR DELETE', 'OLD.term % 1024 <> ' || v_node),
            ('queue', 'job_moved', '_on_job_moved', 'BEFORE UPDATE OF node_id',
             format('OLD.job_name IS NOT NULL AND OLD.node_id = %1$s AND NEW.node_id <> %1$s', v_node)),
            ('queue', 'row_received', '_on_row_received', 'BEFORE INSERT', 'true'),
            ('queue', 'move_received', '_on_row_received', 'BEFORE UPDATE', 'OLD.node_id <> NEW.node_id'),
            ('_turn_request', 'request_received', '_on_request_received', 'BEFORE INSERT', 'true'),
            ('_takeover', 'takeover_received', '_on_takeover_received', 'BEFORE INSERT', 'true'),
            ('_shared_setting', 'setting_received', '_on_setting_received', 'AFTER INSERT OR UPDATE', 'true'),
            ('_shared_setting', 'removal_received', '_on_setting_received', 'AFTER DELETE', 'true')
        ) AS t (table_name, name, function, event, condition)
        UNION ALL
        SELECT name, 'setting_changed', '_on_setting_changed', 'AFTER INSERT OR UPDATE OR DELETE', 'true'
        FROM pgrelay._shared_tables() WHERE kind = 'setting'
    LOOP
        CONTINUE WHEN EXISTS (
            SELECT FROM pg_trigger
            WHERE tgrelid = to_regclass('pgrelay.' || v_trigger.table_name) AND tgname::text = v_trigger.name);
        EXECUTE format('CREATE TRIGGER %I %s ON pgrelay.%I FOR EACH ROW WHEN (%s) EXECUTE FUNCTION pgrelay.%I()',
                       v_trigger.name, v_trigger.event, v_trigger.table_name, v_trigger.condition,
                       v_trigger.function);
        IF v_trigger.name LIKE '%received' THEN
            EXECUTE format('ALTER TABLE pgrelay.%I ENABLE REPLICA TRIGGER %I', v_trigger.table_name, v_trigger.name);
        END IF;
    END LOOP;
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = 'pgrelay._on_queue_statement'::regproc) THEN
        EXECUTE 'CREATE TRIGGER request_turn BEFORE UPDATE OR DELETE ON pgrelay.queue
                 FOR EACH STATEMENT EXECUTE FUNCTION pgrelay._on_queue_statement()';
    END IF;
END
$$;

-- The oldest node also publishes what removed nodes left behind, for the first copy that a joining node takes.
CREATE OR REPLACE FUNCTION pgrelay._publish() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_node smallint := pgrelay._this_node();
    v_authors text := concat_ws(', ', v_node, (
        SELECT string_agg(id::text, ', ') FROM pgrelay.node
        WHERE removed_at IS NOT NULL AND v_node = (SELECT min(id) FROM pgrelay.node WHERE removed_at IS NULL)));
    v_statement text;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = 'pg_relay') THEN
        EXECUTE $sql$CREATE PUBLICATION pg_relay WITH (publish = 'insert, update, delete')$sql$;
        EXECUTE $sql$CREATE PUBLICATION pg_relay_history WITH (publish = 'insert, update')$sql$;
    END IF;
    FOR v_statement IN
        SELECT format('ALTER PUBLICATION %I SET TABLE %s',
                      CASE t.kind WHEN 'live' THEN 'pg_relay' ELSE 'pg_relay_history' END,
                      string_agg(format('pgrelay.%I', t.name)
                                 || coalesce(' WHERE (' || t.key || ' IN (' || writers || '))', ''), ', '))
        FROM pgrelay._shared_tables() AS t,
             concat(CASE WHEN t.outlives_writer THEN v_authors ELSE v_node::text END) AS writers
        WHERE t.kind <> 'setting' GROUP BY t.kind
    LOOP
        EXECUTE v_statement;
    END LOOP;
END
$$;

-- The subscription on this node that receives from that one.
CREATE OR REPLACE FUNCTION pgrelay._subscription_name(p_from smallint) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'pg_relay_from_' || p_from::text;

-- Slots belong to the whole server, which may have other databases in other clusters.
CREATE OR REPLACE FUNCTION pgrelay._slot_name(p_from smallint, p_to smallint) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT format('pg_relay_%s_%s_to_%s', left(cluster_id::text, 8), p_from, p_to) FROM pgrelay._identity);
