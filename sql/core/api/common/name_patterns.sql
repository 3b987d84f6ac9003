-- The one rule for a pattern of names, such as an alert's p_subjects or apply's --prune.
--
-- * and % stand for any text, and ? for one character. Every other character stands for itself, _ included, and so
-- does one that follows a backslash. Match with: name LIKE pgrelay._as_like(pattern).
CREATE OR REPLACE FUNCTION pgrelay._as_like(p_pattern text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN array_to_string(ARRAY(
    SELECT CASE token[1] WHEN '*' THEN '%' WHEN '?' THEN '_' WHEN '_' THEN E'\\_' WHEN E'\\' THEN E'\\\\' ELSE token[1] END
    FROM regexp_matches(p_pattern, E'\\\\.|.', 'g') AS token), '');
