-- name: raise_horizon
UPDATE _streams SET horizon = greatest(horizon, $2) WHERE stream = $1;

-- name: pin_rows
-- A key's new baseline takes the place of all its earlier checkpoints.
DELETE FROM {checkpoints} AS checkpoint
WHERE checkpoint._through < {horizon} AND (
    NOT checkpoint._pinned OR EXISTS (SELECT FROM {rows} AS kept WHERE kept.{key} = checkpoint.{key})
);
INSERT INTO {checkpoints} ({columns}, _through, _pinned)
SELECT {columns}, {horizon}::timestamptz - interval '1 microsecond', true FROM {rows};

-- name: prune_windows
DELETE FROM {relation} WHERE window_end <= $1;

-- name: prune_history
DELETE FROM {history} WHERE event_time < $1;

-- name: prune_anomalies
DELETE FROM anomalies WHERE stream = $1 AND event_time < $2;

-- name: prune_dead_letters
DELETE FROM dead_letters WHERE stream = $1 AND received_at < $2;

-- name: prune_changes
-- A named reader keeps what it has not yet read.
DELETE FROM changes
WHERE table_name = $1 AND changed_at < $2
    AND id <= ALL (SELECT last_id FROM _cursors WHERE table_name = $1);

-- name: bar_values
WITH _barred AS (
    INSERT INTO _forgotten
    SELECT DISTINCT $1::text, $2::text, _digest(value::{kind}::text), {through} FROM unnest($3::text[]) AS value
    ON CONFLICT (stream, field, digest) DO UPDATE SET received_through = excluded.received_through
)
UPDATE _streams
SET forgotten_by = ARRAY(SELECT DISTINCT unnest(forgotten_by || ARRAY[$2, 'event_id']))
WHERE stream = $1;

-- name: stage_erased
CREATE TEMP TABLE _erased (LIKE {history}) ON COMMIT DROP;

-- name: erase_events
WITH _gone AS (DELETE FROM {history} WHERE {field} = ANY($1::text[]::{kind}[]) RETURNING *)
INSERT INTO _erased SELECT * FROM _gone;

-- name: bar_erased
INSERT INTO _forgotten SELECT $1, 'event_id', _digest(event_id::text), 'infinity' FROM _erased
ON CONFLICT DO NOTHING;

-- name: erase_rows
DELETE FROM {relation} WHERE {field} = ANY($1::text[]::{kind}[]);

-- name: checkpoint_keys
-- A key whose events were all pruned lives on in its baseline.
SELECT {key} FROM {checkpoints} WHERE {field} = ANY($1::text[]::{kind}[]);

-- name: erase_changes
DELETE FROM changes WHERE table_name = $1 AND key = ANY($2::text[]);

-- name: dead_letters_mentioning
SELECT id, payload FROM dead_letters
WHERE stream = $1 AND EXISTS (SELECT FROM unnest($2::bytea[]) AS text WHERE position(text IN payload) > 0);
