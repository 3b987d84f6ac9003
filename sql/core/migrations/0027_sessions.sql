-- What a run said before it was cut short, and how many connections each claimer may open.

ALTER TABLE pgrelay.lease ADD COLUMN said text;
COMMENT ON COLUMN pgrelay.lease.said IS 'JSON: the notices and context of a run that was cut short, for its audit row.';

ALTER TABLE pgrelay._claimer ADD COLUMN most_connections integer;
