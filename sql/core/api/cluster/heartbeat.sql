-- Deciding who may launch and who adopts. A Processor's poll calls _beat(); replication carries the rest.
--
-- A node that backs another's beat promises not to vote against it for `silence`. A node launches only
-- for two thirds of that time after making a beat that a majority has backed. So when a majority has voted,
-- it has stopped. A voter backs it again only once it has received all that was adopted on that vote.

CREATE OR REPLACE VIEW pgrelay._member AS
SELECT id, name FROM pgrelay.node WHERE removed_at IS NULL;

CREATE OR REPLACE FUNCTION pgrelay._fence_after(p_silence interval) RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN p_silence * 2 / 3;

CREATE OR REPLACE FUNCTION pgrelay._view(p_observer smallint, p_node smallint) RETURNS pgrelay._heartbeat
LANGUAGE sql STABLE
RETURN (SELECT h FROM pgrelay._heartbeat AS h WHERE h.observer_id = p_observer AND h.node_id = p_node);

-- The views of a node held by this node and by those in contact with it.
CREATE OR REPLACE FUNCTION pgrelay._views_of(p_node smallint) RETURNS SETOF pgrelay._heartbeat
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT h.* FROM pgrelay._heartbeat AS h
    JOIN pgrelay._member AS m ON m.id = h.observer_id
    JOIN pgrelay._heartbeat AS mine ON mine.observer_id = pgrelay._this_node() AND mine.node_id = m.id
    WHERE h.node_id = p_node AND h.observer_id <> p_node AND mine.in_contact;
END;

-- Makes a beat, and echoes the latest of every other node.
CREATE OR REPLACE FUNCTION pgrelay._listen(p_now timestamptz, p_fence interval) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO pgrelay._heartbeat AS h (observer_id, node_id, beat_at, heard_at, in_contact, backed_at)
    SELECT pgrelay._this_node(), m.id,
           CASE WHEN m.id = pgrelay._this_node() THEN p_now ELSE (pgrelay._view(m.id, m.id)).beat_at END, p_now,
           m.id = pgrelay._this_node()
               OR coalesce((pgrelay._view(m.id, pgrelay._this_node())).beat_at > p_now - p_fence, false),
           p_now
    FROM pgrelay._member AS m
    ON CONFLICT (observer_id, node_id) DO UPDATE SET
        beat_at = excluded.beat_at, in_contact = excluded.in_contact,
        heard_at = CASE WHEN h.beat_at IS DISTINCT FROM excluded.beat_at THEN p_now ELSE h.heard_at END
$$;

-- Backs a node, votes for its heir, or moves it one step back towards being backed.
CREATE OR REPLACE FUNCTION pgrelay._judge(
    p_view pgrelay._heartbeat, p_now timestamptz, p_silent_before timestamptz, p_awake_at timestamptz,
    p_automatic boolean) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_self smallint := p_view.observer_id;
    v_node smallint := p_view.node_id;
    v_reaches_heirs boolean;
    v_has_caught_up boolean;
BEGIN
    IF p_view.heir_ids <> '{}' AND p_view.in_contact THEN
        SELECT coalesce(bool_and(mine.in_contact AND theirs.in_contact IS TRUE), true),
               coalesce(bool_and(coalesce(
                   (pgrelay._view(m.id, v_self)).beat_at >= p_view.released_at
                   AND theirs.beat_at >= coalesce((pgrelay._view(m.id, v_node)).adopted_at, '-infinity'), false)), true)
        INTO v_reaches_heirs, v_has_caught_up
        FROM pgrelay._member AS m, pgrelay._view(v_self, m.id) AS mine, pgrelay._view(v_node, m.id) AS theirs
        WHERE m.id = ANY (p_view.heir_ids);
    END IF;

    IF v_reaches_heirs AND p_view.heir_id IS NOT NULL THEN
        p_view.heir_id := NULL;
        p_view.released_at := p_now;
    ELSIF v_reaches_heirs THEN
        IF v_has_caught_up THEN
            p_view.heir_ids := '{}';
        END IF;
    ELSIF (p_view.heir_ids <> '{}' OR (NOT p_view.in_contact AND greatest(p_view.backed_at, p_awake_at) < p_silent_before))
          AND (p_automatic OR p_view.heir_id IS NOT NULL) THEN
        -- Whoever heard from the node last has the most of its rows.
        SELECT v.observer_id INTO p_view.heir_id FROM pgrelay._views_of(v_node) AS v
        ORDER BY (pgrelay._view(v.observer_id, v.observer_id)).fenced, v.backed_beat_at DESC NULLS LAST, v.observer_id
        LIMIT 1;
        p_view.heir_ids := array_remove(p_view.heir_ids, p_view.heir_id) || p_view.heir_id;
    END IF;

    IF p_view.heir_ids = '{}' AND p_view.in_contact AND p_view.beat_at IS DISTINCT FROM p_view.backed_beat_at THEN
        p_view.backed_beat_at := p_view.beat_at;
        p_view.backed_at := p_now;
    END IF;
    UPDATE pgrelay._heartbeat
    SET heir_id = p_view.heir_id, heir_ids = p_view.heir_ids, released_at = p_view.released_at,
        backed_beat_at = p_view.backed_beat_at, backed_at = p_view.backed_at
    WHERE observer_id = v_self AND node_id = v_node;
END
$$;

-- Two nodes have no majority to lose. One that comes back still holds off until it knows what the other
-- adopted meanwhile, or finds that the other is silent too.
CREATE OR REPLACE FUNCTION pgrelay._must_catch_up(
    p_self pgrelay._identity, p_now timestamptz, p_silence interval) RETURNS boolean
LANGUAGE sql STABLE
RETURN coalesce((
    SELECT CASE
        WHEN greatest(p_self.awake_at, mine.heard_at) < p_now - p_silence THEN false
        WHEN mine.heir_id IS NOT NULL AND NOT mine.in_contact THEN false
        WHEN theirs.heir_ids <> '{}' THEN true
        ELSE p_self.catching_up AND coalesce(theirs.backed_beat_at < p_self.awake_at, true)
    END
    FROM pgrelay._member AS m, pgrelay._view(p_self.node_id, m.id) AS mine,
         pgrelay._view(m.id, p_self.node_id) AS theirs
    WHERE m.id <> p_self.node_id LIMIT 1), false);

-- Whether this node has the votes to adopt that one's rows.
CREATE OR REPLACE FUNCTION pgrelay._is_heir(p_node smallint, p_members integer) RETURNS boolean
LANGUAGE sql STABLE
RETURN (
    SELECT count(*) FILTER (WHERE v.heir_id = pgrelay._this_node())
               > CASE WHEN p_members > 2 THEN p_members / 2 ELSE 0 END
           -- A rival that has stood down did so after its last adoption, so that has arrived too.
           AND count(*) FILTER (WHERE v.heir_id = v.observer_id AND v.observer_id <> pgrelay._this_node()) = 0
    FROM pgrelay._views_of(p_node) AS v);

-- With every node in contact with every other, no copy older than these can still be on its way.
CREATE OR REPLACE FUNCTION pgrelay._purge_takeovers(p_before timestamptz, p_members integer) RETURNS void
LANGUAGE sql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM pgrelay._takeover WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgrelay._takeover
        WHERE term % 1024 = pgrelay._this_node() AND taken_at < p_before
          AND p_members * p_members = (
              SELECT count(*) FROM pgrelay._heartbeat
              WHERE in_contact AND ARRAY[observer_id, node_id] <@ ARRAY(SELECT id FROM pgrelay._member))
        LIMIT 20000))
$$;

CREATE OR REPLACE FUNCTION pgrelay._beat() RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_self pgrelay._identity;
    v_cluster pgrelay.cluster;
    v_view pgrelay._heartbeat;
    v_members integer;
    v_fence interval;
    v_now timestamptz;
BEGIN
    SELECT * INTO v_self FROM pgrelay._identity
    WHERE joined AND beat_at NOT BETWEEN clock_timestamp() - interval '0.5 seconds' AND clock_timestamp()
      AND node_id IN (SELECT id FROM pgrelay._member)
    FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    SELECT * INTO v_cluster FROM pgrelay.cluster;
    v_members := (SELECT count(*) FROM pgrelay._member);
    v_fence := pgrelay._fence_after(v_cluster.silence);
    v_now := clock_timestamp();
    IF v_self.beat_at < greatest(v_now - v_fence, pg_postmaster_start_time(), pg_last_xact_replay_timestamp()) THEN
        v_self.awake_at := v_now;
        v_self.catching_up := isfinite(v_self.beat_at);
    END IF;

    PERFORM pgrelay._listen(v_now, v_fence);
    PERFORM pgrelay._judge(h, v_now, v_now - v_cluster.silence, v_self.awake_at, v_members > 2 OR v_cluster.adopt_alone)
    FROM pgrelay._heartbeat AS h JOIN pgrelay._member AS m ON m.id = h.node_id
    WHERE h.observer_id = v_self.node_id AND h.node_id <> v_self.node_id;

    v_self.catching_up := v_members = 2 AND pgrelay._must_catch_up(v_self, v_now, v_cluster.silence);
    v_self.launch_until := v_fence + CASE
        WHEN v_members > 2 THEN coalesce((
            SELECT h.backed_beat_at FROM pgrelay._heartbeat AS h JOIN pgrelay._member AS m ON m.id = h.observer_id
            WHERE h.node_id = v_self.node_id AND h.backed_beat_at <= v_now
            ORDER BY h.backed_beat_at DESC OFFSET v_members / 2 - 1 LIMIT 1), '-infinity')
        WHEN v_self.catching_up THEN '-infinity'
        ELSE v_now END;
    UPDATE pgrelay._identity SET beat_at = v_now, awake_at = v_self.awake_at, catching_up = v_self.catching_up,
                                 launch_until = v_self.launch_until;
    UPDATE pgrelay._heartbeat SET fenced = v_self.launch_until <= v_now
    WHERE observer_id = v_self.node_id AND node_id = v_self.node_id;

    PERFORM pgrelay._end_adopted_runs();
    PERFORM pgrelay._check_jobs();
    IF v_self.launch_until <= v_now THEN
        RETURN;
    END IF;

    FOR v_view IN
        SELECT h.* FROM pgrelay._heartbeat AS h JOIN pgrelay._member AS m ON m.id = h.node_id
        WHERE h.observer_id = v_self.node_id AND h.heir_id = v_self.node_id
    LOOP
        -- While a node's backlog is arriving, a row that looks unrun may have its result just behind it.
        IF pgrelay._is_heir(v_view.node_id, v_members)
           AND (v_view.heard_at < v_now - v_fence OR (pgrelay._view(v_view.node_id, v_view.node_id)).fenced) THEN
            PERFORM pgrelay._adopt(v_view.node_id, v_now);
        END IF;
    END LOOP;
    SELECT * INTO v_cluster FROM pgrelay.cluster;
    IF v_cluster.mode = 'leader' AND v_cluster.leader_id <> v_self.node_id
       AND (pgrelay._view(v_self.node_id, v_cluster.leader_id)).in_contact THEN
        PERFORM pgrelay._hand_over(v_cluster.leader_id);
    END IF;
    PERFORM pgrelay._purge_takeovers(v_now - 4 * v_cluster.silence, v_members);
END
$$;
