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
SELECT stream, description, horizon IS NOT NULL FROM _streams;

-- name: declare_stream
INSERT INTO _streams (stream, fingerprint, description) VALUES ($1, $2, $3)
ON CONFLICT (stream) DO UPDATE
SET fingerprint = excluded.fingerprint, description = excluded.description;

-- name: relation_kind
SELECT CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END
FROM pg_class
WHERE relname = $1 AND relnamespace = to_regnamespace(quote_ident(current_schema()));

-- name: relation_columns
SELECT attname, CASE WHEN atttypid = 'timestamptz'::regtype THEN 'timestamptz' ELSE atttypid::regtype::text END
FROM pg_attribute
WHERE attrelid = to_regclass(quote_ident($1)) AND attnum > 0 AND NOT attisdropped
ORDER BY attnum;

-- name: relation_grants
SELECT format(
    'GRANT %s ON %I TO %s %s', privilege_type, relname,
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
    CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END
)
FROM pg_class, aclexplode(relacl)
WHERE oid = to_regclass(quote_ident($1)) AND grantee <> relowner;

-- name: create_history
CREATE TABLE {history} (
    {columns},
    applied_at timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT {index} PRIMARY KEY (event_id)
) {partitioning};

-- name: create_history_partition
CREATE TABLE {partition} PARTITION OF {history}
FOR VALUES WITH (MODULUS {modulus}, REMAINDER {remainder});

-- name: create_checkpoints
CREATE TABLE {checkpoints} (
    {columns},
    _through timestamptz NOT NULL,  -- the row is the result of every event up to this time
    _pinned boolean NOT NULL DEFAULT false  -- those events are pruned, so the row must stay
);
CREATE INDEX {index} ON {checkpoints} ({key}, _through);

-- name: drop_anomalies
DELETE FROM anomalies WHERE table_name = $1;

-- name: drop_feed
WITH _gone AS (DELETE FROM _cursors WHERE table_name = $1) DELETE FROM changes WHERE table_name = $1;

-- name: drop_loose_checkpoints
DELETE FROM {checkpoints} WHERE NOT _pinned;
