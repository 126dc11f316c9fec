-- name: raise_horizon
UPDATE _streams SET horizon = greatest(horizon, $2) WHERE stream = $1;

-- name: prune_history
DELETE FROM {history} WHERE event_time < $1;

-- name: prune_anomalies
DELETE FROM anomalies WHERE table_name = ANY($1) AND event_time < $2;

-- name: prune_dead_letters
WITH _gone AS (
    DELETE FROM dead_letters WHERE stream = $1 AND received_at < $2
    RETURNING topic_id, partition, kafka_offset + 1 AS end_offset
), _marked AS (
    INSERT INTO _pruned
    SELECT $1, topic_id, partition, max(end_offset) FROM _gone GROUP BY topic_id, partition
    ON CONFLICT (stream, topic_id, partition) DO UPDATE
    SET end_offset = greatest(_pruned.end_offset, excluded.end_offset)
)
SELECT count(*) FROM _gone;

-- name: mark_pruned
UPDATE _tables SET is_pruned = true WHERE name = ANY($1);

-- name: has_events_before
SELECT EXISTS (SELECT FROM {history} WHERE event_time < $1);

-- name: former_names
SELECT former_names FROM _streams WHERE stream = $1;

-- name: bar_values
WITH _barred AS (
    INSERT INTO _forgotten AS stored
    SELECT $1, $2, _digest(value), 'infinity', $4::jsonb FROM unnest($3::text[]) AS value
    ON CONFLICT (stream, field, digest) DO UPDATE
    SET received_through = 'infinity', ends = coalesce(stored.ends, '{{}}') || excluded.ends
)
UPDATE _streams
SET forgotten_by = ARRAY(SELECT DISTINCT unnest(forgotten_by || ARRAY[$2, 'event_id']))
WHERE stream = $1;

-- name: bar_places
INSERT INTO _forgotten
SELECT $1, '_place', _place($2, partition, kafka_offset), 'infinity'
FROM unnest($3::bigint[], $4::bigint[]) AS given (partition, kafka_offset)
ON CONFLICT DO NOTHING;

-- name: barred_by_clock
SELECT true FROM _forgotten WHERE stream = $1 AND ends IS NULL AND received_through < 'infinity' LIMIT 1;

-- name: end_bars_by_clock
UPDATE _forgotten SET ends = $2 WHERE stream = $1 AND ends IS NULL AND received_through < 'infinity';

-- name: stage_erased
CREATE TEMP TABLE _erased (LIKE {history}) ON COMMIT DROP;

-- name: erase_events
WITH _gone AS (
    DELETE FROM {history} WHERE {field} IN (SELECT value::{kind} FROM unnest($1::text[]) AS value)
    RETURNING *
)
INSERT INTO _erased SELECT * FROM _gone;

-- name: bar_erased
INSERT INTO _forgotten SELECT $1, 'event_id', _digest(event_id::text), 'infinity' FROM _erased
ON CONFLICT DO NOTHING;

-- name: erase_notices
DELETE FROM _notices
WHERE stream = ANY($1)
    AND EXISTS (SELECT FROM unnest($2::text[]) AS value WHERE strpos(subject || message, value) > 0);

-- name: views_of_history
SELECT DISTINCT ev_class::regclass::text
FROM pg_depend JOIN pg_rewrite ON classid = 'pg_rewrite'::regclass AND pg_rewrite.oid = objid
WHERE refobjid = to_regclass(quote_ident($1))
    AND ev_class <> ALL (SELECT coalesce(to_regclass(quote_ident(name)), 0) FROM unnest($2::text[]) AS name)
ORDER BY 1;
