-- A dead letter keeps all of its record that a retry may need.

ALTER TABLE dead_letters
    ADD COLUMN key bytea,
    ADD COLUMN headers jsonb,  -- pairs of a name and text, null or {"base64": ...}
    ADD COLUMN cut boolean NOT NULL DEFAULT false,  -- the record was too large to keep whole
    ADD COLUMN untimed boolean NOT NULL DEFAULT false;  -- received_at is not the record's own
