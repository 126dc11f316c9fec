-- name: schema_exists
SELECT true FROM pg_namespace WHERE nspname = $1;

-- name: server_facts
SELECT current_setting('server_version_num')::integer, current_setting('server_encoding');

-- name: sessions_in_the_way
SELECT format('pid %s (%s)', pid, coalesce(nullif(application_name, ''), usename))
FROM pg_stat_activity
WHERE pid <> pg_backend_pid() AND coalesce(xact_start < now() - interval '2 seconds', true) AND pid IN (
    SELECT pid FROM pg_locks JOIN pg_class ON pg_class.oid = relation
    WHERE datname = current_database() AND relnamespace = to_regnamespace(quote_ident($1))
)
ORDER BY xact_start
LIMIT 3;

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
SELECT stream, description, fingerprint, horizon IS NOT NULL, retired FROM _streams;

-- name: declare_stream
INSERT INTO _streams AS stored (stream, fingerprint, description) VALUES ($1, $2, $3)
ON CONFLICT (stream) DO UPDATE
SET fingerprint = excluded.fingerprint, description = excluded.description,
    retired = (
        SELECT coalesce(jsonb_object_agg(name, coalesce(stored.retired -> name, to_jsonb(now()))), '{{}}')
        FROM unnest($4::text[]) AS name
    );

-- name: rename_field
WITH _barred AS (
    INSERT INTO _forgotten
    SELECT stream, $3, digest, received_through, ends FROM _forgotten WHERE (stream, field) = ($1, $2)
    ON CONFLICT DO NOTHING
), _gone AS (
    DELETE FROM _forgotten WHERE (stream, field) = ($1, $2)
)
UPDATE _streams
SET forgotten_by = array_replace(forgotten_by, $2, $3),
    former_names = (
        SELECT jsonb_object_agg(former, CASE name WHEN $2 THEN $3 ELSE name END)
        FROM jsonb_each_text(former_names || jsonb_build_object($2, $3)) AS earlier (former, name)
    ) - $3::text
WHERE stream = $1;

-- name: fill_field
UPDATE {history} SET {field} = {value} WHERE {field} IS NULL AND {value} IS NOT NULL;

-- name: declared_tables
SELECT name, streams, description, relations, former_name, is_pruned,
    EXISTS (SELECT FROM changes WHERE table_name = name) OR EXISTS (SELECT FROM _cursors WHERE table_name = name)
FROM _tables;

-- name: rename_table
WITH _changes AS (UPDATE changes SET table_name = $2 WHERE table_name = $1),
_readers AS (UPDATE _cursors SET table_name = $2 WHERE table_name = $1)
UPDATE _tables SET name = $2, former_name = $1 WHERE name = $1;

-- name: rename_in_changes
UPDATE changes
SET old = CASE WHEN old ? $2 THEN old - $2 || jsonb_build_object($3::text, old -> $2) ELSE old END,
    new = CASE WHEN new ? $2 THEN new - $2 || jsonb_build_object($3::text, new -> $2) ELSE new END
WHERE table_name = $1 AND (old ? $2::text OR new ? $2);

-- name: erase_in_changes
UPDATE changes SET old = old - $2::text[], new = new - $2::text[]
WHERE table_name = $1 AND (old ?| $2::text[] OR new ?| $2::text[]);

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
DELETE FROM anomalies WHERE table_name = ANY($1);

-- name: stage_anomalies
CREATE TEMP TABLE anomalies (LIKE anomalies INCLUDING INDEXES) ON COMMIT DROP;

-- name: temporary_kind
SELECT CASE relkind WHEN 'v' THEN 'VIEW' ELSE 'TABLE' END
FROM pg_class WHERE relname = $1 AND relnamespace = pg_my_temp_schema();

-- name: drop_feed
WITH _gone AS (DELETE FROM _cursors WHERE table_name = $1) DELETE FROM changes WHERE table_name = $1;
