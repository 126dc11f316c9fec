-- What the outbox and the ID generators keep in an application's database. Safe to repeat.
SELECT pg_advisory_xact_lock(hashtext('inorder_app'));

CREATE SCHEMA IF NOT EXISTS inorder_app;

CREATE TABLE IF NOT EXISTS inorder_app.outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stream text NOT NULL,
    key bytea,
    value bytea NOT NULL,
    stamped boolean NOT NULL DEFAULT false,
    added_at timestamptz NOT NULL DEFAULT clock_timestamp()
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

-- Every millisecond before `leased_until_ms` has been given to one holder of that worker number.
CREATE TABLE IF NOT EXISTS inorder_app.snowflake_leases (
    worker integer PRIMARY KEY,
    leased_until_ms bigint NOT NULL DEFAULT 0
);
INSERT INTO inorder_app.snowflake_leases (worker)
SELECT generate_series(0, 1023)
ON CONFLICT DO NOTHING;

CREATE SEQUENCE IF NOT EXISTS inorder_app.ids CACHE 1000;
