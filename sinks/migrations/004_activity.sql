-- Each connection that counts activity has rows of its own.
ALTER TABLE _activity RENAME COLUMN lane TO writer;

-- What `status` shows though nothing is stuck, such as a key that makes a query slow.
CREATE TABLE _notices (
    stream text,
    subject text,
    message text NOT NULL,
    at timestamptz NOT NULL,
    PRIMARY KEY (stream, subject)
);
