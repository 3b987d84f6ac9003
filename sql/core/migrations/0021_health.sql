-- What lets `problems` keep a failure until someone has dealt with it, and find stalled work without reading history.

ALTER TABLE pgrelay.queue ADD COLUMN told_at timestamptz;
COMMENT ON COLUMN pgrelay.queue.told_at IS 'When the row''s p_on_failure channel was last told of a failure.';

-- In a pattern of names, ? now stands for one character, and _ for itself.
UPDATE pgrelay._alert SET subjects = array_to_string(ARRAY(
    SELECT CASE token[1] WHEN '_' THEN '?' WHEN E'\\_' THEN '_' WHEN '?' THEN E'\\?' ELSE token[1] END
    FROM regexp_matches(subjects, E'\\\\.|.', 'g') AS token), '');
