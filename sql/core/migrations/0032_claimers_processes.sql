-- The process behind each claimer, for pgrelay.running. Both are the claimer's own word.

ALTER TABLE pgrelay._claimer ADD COLUMN host text, ADD COLUMN pid integer;
