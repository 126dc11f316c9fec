-- name: schema_exists
SELECT true FROM pg_namespace WHERE nspname = $1;

-- name: server_facts
SELECT current_setting('server_version_num')::integer, current_setting('server_encoding');

-- name: create_migrations
CREATE TABLE IF NOT EXISTS _migrations (
    number integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- name: last_migration
SELECT max(number) FROM _migrations;

-- name: record_migration
INSERT INTO _migrations (number) VALUES ($1);

-- name: declared_streams
SELECT stream, description, fingerprint, horizon IS NOT NULL FROM _streams;

-- name: declare_stream
INSERT INTO _streams (stream, fingerprint, description) VALUES ($1, $2, $3)
ON CONFLICT (stream) DO UPDATE
SET fingerprint = excluded.fingerprint, description = excluded.description;

-- name: declared_tables
SELECT name, streams, description, relations FROM _tables;

-- name: declare_table
INSERT INTO _tables VALUES ($1, $2, $3, $4, $5)
ON CONFLICT (name) DO UPDATE
SET streams = excluded.streams, description = excluded.description, relations = excluded.relations,
    feed = excluded.feed;

-- name: undeclare_table
DELETE FROM _tables WHERE name = $1;

-- name: search_first
SET LOCAL search_path = {first}, {then};

-- name: create_history
CREATE TABLE {history} (
    {columns},
    applied_at timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT {index} PRIMARY KEY (event_id)
) {partitioning};

-- name: create_history_partition
CREATE TABLE {partition} PARTITION OF {history}
FOR VALUES WITH (MODULUS {modulus}, REMAINDER {remainder});

-- name: drop_anomalies
DELETE FROM anomalies WHERE table_name = $1;

-- name: drop_feed
WITH _gone AS (DELETE FROM _cursors WHERE table_name = $1) DELETE FROM changes WHERE table_name = $1;
