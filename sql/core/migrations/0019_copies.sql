-- Channels that 0.1.0 registered follow the rule for batches that 0.2.0 brought in. The API is not in place yet.
CREATE FUNCTION pgrelay._migrated_suits_batches(text) RETURNS boolean
LANGUAGE plpython3u IMMUTABLE STRICT
AS $python$ pg_relay_server.sql_text:suits_batches $python$;

UPDATE pgrelay.channel SET batched = NOT batched
WHERE action_type = 'sql' AND options IS NULL
  AND batched <> (max_concurrency IS NULL AND pgrelay._migrated_suits_batches(action));

DROP FUNCTION pgrelay._migrated_suits_batches;
