-- What the text of a user's SQL tells. See plpy/pg_relay_server/sql_text.py.

CREATE OR REPLACE FUNCTION pgrelay._is_plain(text) RETURNS boolean
LANGUAGE plpython3u IMMUTABLE STRICT
AS $python$ pg_relay_server.sql_text:is_plain $python$;

CREATE OR REPLACE FUNCTION pgrelay._controls_transaction(text) RETURNS text
LANGUAGE plpython3u IMMUTABLE STRICT
AS $python$ pg_relay_server.sql_text:controls_transaction $python$;

CREATE OR REPLACE FUNCTION pgrelay._suits_batches(text) RETURNS boolean
LANGUAGE plpython3u IMMUTABLE STRICT
AS $python$ pg_relay_server.sql_text:suits_batches $python$;

CREATE OR REPLACE FUNCTION pgrelay._hides_payload(text) RETURNS boolean
LANGUAGE plpython3u IMMUTABLE STRICT
AS $python$ pg_relay_server.sql_text:hides_payload $python$;
