-- Who has an email already, so that no retry sends it to them again.

CREATE TABLE pgrelay._email_receipt (
    message_key text COLLATE "C" PRIMARY KEY,
    queue_id bigint NOT NULL,
    accepted text[] NOT NULL,
    kept_at timestamptz NOT NULL DEFAULT now()
);
COMMENT ON TABLE pgrelay._email_receipt IS 'For each email that reached only some of its recipients, those that it reached.';
ALTER TABLE pgrelay._email_receipt OWNER TO pgrelay_owner;
CREATE INDEX _email_receipt_kept ON pgrelay._email_receipt (kept_at);
