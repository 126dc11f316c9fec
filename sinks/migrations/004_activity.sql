-- Each connection that counts activity has rows of its own.
ALTER TABLE _activity RENAME COLUMN lane TO writer;
ALTER TABLE _activity ADD COLUMN skipped bigint NOT NULL DEFAULT 0;

-- The topic's ID in event IDs and dead letters, if it began under a Kafka that gave it none.
ALTER TABLE _positions ADD COLUMN first_topic_id text;

-- What `status` shows though nothing is stuck, such as a key that makes a query slow.
CREATE TABLE _notices (
    stream text,
    subject text,
    message text NOT NULL,
    at timestamptz NOT NULL,
    PRIMARY KEY (stream, subject)
);
