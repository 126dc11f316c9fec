-- name: raise_horizon
UPDATE _streams SET horizon = greatest(horizon, $2) WHERE stream = $1;

-- name: prune_history
DELETE FROM {history} WHERE event_time < $1;

-- name: prune_anomalies
DELETE FROM anomalies WHERE table_name = ANY($1) AND event_time < $2;

-- name: prune_dead_letters
DELETE FROM dead_letters WHERE stream = $1 AND received_at < $2;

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

-- name: dead_letters_mentioning
SELECT id, payload FROM dead_letters
WHERE stream = $1 AND EXISTS (SELECT FROM unnest($2::bytea[]) AS text WHERE position(text IN payload) > 0);

-- name: spelled_values
SELECT DISTINCT value::{kind}::text FROM unnest($1::text[]) AS value;

-- name: views_of_history
SELECT DISTINCT ev_class::regclass::text
FROM pg_depend JOIN pg_rewrite ON classid = 'pg_rewrite'::regclass AND pg_rewrite.oid = objid
WHERE refobjid = to_regclass(quote_ident($1))
    AND ev_class <> ALL (SELECT coalesce(to_regclass(quote_ident(name)), 0) FROM unnest($2::text[]) AS name)
ORDER BY 1;
