-- OFFSET 0 keeps a subquery a look-up for each given key, however small its table is thought to be.
-- An array behind SELECT spares the planner an estimate for each of its elements.

-- name: upsert_newest
INSERT INTO {table} AS stored ({columns})
SELECT * FROM {given}
ON CONFLICT ({key}) DO UPDATE SET {assignments}, updated_at = now()
WHERE ({stored_order}) < ({new_order});

-- name: stored_keys
SELECT {key} FROM {table} WHERE {key} = ANY((SELECT $1::{key_type}[])::{key_type}[]);

-- name: lock_rows
SELECT * FROM {table} WHERE {key} = ANY((SELECT $1::{key_type}[])::{key_type}[])
ORDER BY {key} FOR NO KEY UPDATE;

-- name: update_rows
UPDATE {table} AS stored SET {assignments}, updated_at = now()
FROM {given}
WHERE stored.{key} = given.{key} AND ({stored_columns}) IS DISTINCT FROM ({given_columns});

-- name: delete_rows
DELETE FROM {table} AS stored USING {given} WHERE stored.{key} = given.{key};

-- name: last_anomalies
SELECT key::{key_type} AS {key}, max(event_time) AS _last FROM anomalies
WHERE table_name = $1 AND key = ANY((SELECT $2::{key_type}[])::text[]) AND event_time >= $3
GROUP BY anomalies.key;

-- name: drop_checkpoints_since
DELETE FROM {checkpoints} AS checkpoint USING {given}
WHERE checkpoint.{key} = given.{key} AND NOT checkpoint._pinned
    AND checkpoint._through >= coalesce(given._since, '-infinity');

-- name: drop_anomalies_since_checkpoint
DELETE FROM anomalies WHERE ctid = ANY(ARRAY(
    SELECT found.ctid FROM {given}, LATERAL (
        SELECT ctid FROM anomalies AS anomaly
        WHERE anomaly.table_name = $1 AND anomaly.key = given.{key}::text AND anomaly.event_time > (
            SELECT coalesce(max(_through), '-infinity') FROM {checkpoints} AS checkpoint
            WHERE checkpoint.{key} = given.{key}
        )
        OFFSET 0
    ) AS found
));

-- name: timeline_of_keys
-- Each key's newest checkpoint, then the events that follow it.
WITH _start AS (
    SELECT given.{key} AS _key, checkpoint.* FROM {given}
    LEFT JOIN LATERAL (
        SELECT * FROM {checkpoints} WHERE {key} = given.{key} ORDER BY _through DESC LIMIT 1
    ) AS checkpoint ON true
)
SELECT {checkpoint_line} FROM _start WHERE event_id IS NOT NULL
UNION ALL
SELECT line.* FROM _start, LATERAL (
    SELECT {event_line} FROM {history}
    WHERE {key} = _key AND event_time > coalesce(_through, '-infinity') AND {condition}
    OFFSET 0
) AS line
ORDER BY {order};

-- name: timeline_of_all
-- What pruning left of each key, then its events.
SELECT {checkpoint_line} FROM {checkpoints} WHERE _pinned AND event_id IS NOT NULL
UNION ALL
SELECT {event_line} FROM {history} WHERE {key} IS NOT NULL AND {condition}
ORDER BY {order};
