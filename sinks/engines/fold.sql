-- OFFSET 0 keeps a subquery a look-up for each given key, however small its table is thought to be.

-- name: rows_of_keys
-- Rows are locked in the order of the given keys.
SELECT own.* FROM {given}, LATERAL (
    SELECT * FROM {relation} AS own WHERE ({own_key}) = ({given_key}) OFFSET 0 {lock}
) AS own;

-- name: claim_keys
-- DO UPDATE locks a row that is there, even though it changes none.
INSERT INTO {states} ({key}) SELECT {given_key} FROM {given}
ON CONFLICT ({key}) DO UPDATE SET _count = NULL WHERE false;

-- name: events_of_keys
SELECT line.* FROM {given}, LATERAL (
    SELECT {values} FROM {history} AS event
    WHERE ({own_key}) = ({key}) AND {condition}
        AND event.event_time > coalesce(given._through, '-infinity') AND event.event_time < {before}
    OFFSET 0
) AS line;

-- name: newest_checkpoints
SELECT newest.* FROM {given}, LATERAL (
    SELECT * FROM {checkpoints} WHERE ({key}) = ({given_key}) AND {condition}
    ORDER BY _through DESC LIMIT 1
) AS newest;

-- name: drop_checkpoints_since
DELETE FROM {checkpoints} WHERE ctid = ANY(ARRAY(
    SELECT found.ctid FROM {given}, LATERAL (
        SELECT ctid FROM {checkpoints} AS own
        WHERE ({own_key}) = ({given_key}) AND NOT own._pinned
            AND own._through >= coalesce(given._time, '-infinity')
        OFFSET 0
    ) AS found
));

-- name: drop_checkpoints_through
DELETE FROM {checkpoints} WHERE ctid = ANY(ARRAY(
    SELECT found.ctid FROM {given}, LATERAL (
        SELECT ctid FROM {checkpoints} AS own
        WHERE ({own_key}) = ({given_key}) AND own._through <= given._through
        OFFSET 0
    ) AS found
));

-- name: drop_absent_pins
DELETE FROM {checkpoints} WHERE _pinned AND _absent AND _through < $1;

-- name: drop_absent_states
-- A key that has no row, and no event or checkpoint left, is as if it had never been.
DELETE FROM {states} AS own WHERE _absent AND (_time IS NULL OR _time < $1)
    AND NOT EXISTS (SELECT FROM {checkpoints} WHERE ({key}) = ({own_key}) AND _pinned OFFSET 0);

-- name: checkpoint_keys
SELECT {key} FROM {checkpoints} WHERE {field} = ANY($1::text[]::{kind}[]);

-- name: erase_checkpoints
DELETE FROM {checkpoints} WHERE {field} = ANY($1::text[]::{kind}[]);

-- name: drop_anomalies_since
DELETE FROM anomalies WHERE ctid = ANY(ARRAY(
    SELECT found.ctid FROM {given}, LATERAL (
        SELECT ctid FROM anomalies AS own
        WHERE own.table_name = $1 AND own.key = given._key
            AND own.event_time > coalesce(given._through, '-infinity')
        OFFSET 0
    ) AS found
));

-- name: anomalies_of_keys
SELECT own.* FROM {given}, LATERAL (
    SELECT * FROM anomalies WHERE table_name = {table} AND key = given._key AND {since} OFFSET 0
) AS own;

-- name: due_keys
SELECT {key} FROM {states} WHERE _due < $1 ORDER BY _due LIMIT {most};

-- name: keys_without_event
-- A key with pruned events may well have had it.
SELECT count(*) OVER (), concat_ws(', ', {key}), status FROM {table} AS stored
WHERE NOT EXISTS (SELECT FROM {history} AS own WHERE ({own_key}) = ({stored_key}) AND {expected})
    AND NOT EXISTS (SELECT FROM {checkpoints} AS own WHERE ({own_key}) = ({stored_key}) AND own._pinned)
ORDER BY stored.event_time DESC
LIMIT $1;
