-- Which message a row sends, which of merged events is the newest, and endpoints that ask for a pause.

ALTER TABLE pgrelay.queue ADD COLUMN message_prefix text, ADD COLUMN sent_at timestamptz;
COMMENT ON COLUMN pgrelay.queue.message_prefix IS
    'The start of its webhook-id or Message-ID, if the id of the event or job would not tell its message apart.';
COMMENT ON COLUMN pgrelay.queue.sent_at IS 'On an event with a merge key, when notify() was given its payload.';

ALTER TABLE pgrelay.log ADD COLUMN message_prefix text;
COMMENT ON COLUMN pgrelay.log.message_prefix IS 'That of its queue row, so that retry() sends the same message.';

-- A row for each answer, so that no poll waits for another to update one.
CREATE TABLE pgrelay._channel_hold (
    channel text COLLATE "C" NOT NULL,
    held_until timestamptz NOT NULL,
    run_id bigint NOT NULL,
    PRIMARY KEY (channel, held_until, run_id)
) WITH (vacuum_truncate = off);
COMMENT ON TABLE pgrelay._channel_hold IS 'Until when a channel''s endpoint has asked to be sent nothing. Not replicated.';
ALTER TABLE pgrelay._channel_hold OWNER TO pgrelay_owner;
