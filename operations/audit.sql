-- name: differences
-- Each side is read once and grouped, which treats nulls as equal.
SELECT count(*) OVER (), sum(_side), ARRAY[{as_text}] FROM (
    SELECT {columns}, 1 AS _side FROM ({expected}) AS expected
    UNION ALL
    SELECT {columns}, -1 FROM ({actual}) AS actual
) AS sides
GROUP BY {columns}
HAVING sum(_side) <> 0
ORDER BY {columns}
LIMIT {limit};

-- name: differing_keys
SELECT {key} FROM (
    SELECT {columns}, 1 AS _side FROM {expected} UNION ALL SELECT {columns}, -1 FROM {table}
) AS sides
GROUP BY {columns}
HAVING sum(_side) <> 0
UNION
SELECT key::{key_type} FROM (
    SELECT *, 1 AS _side FROM ({expected_anomalies}) AS expected
    UNION ALL
    SELECT *, -1 FROM ({anomalies}) AS actual
) AS sides
GROUP BY key, event_id, event_time, event, status, reason
HAVING sum(_side) <> 0;

-- name: anomalies_of
SELECT * FROM {relation} WHERE table_name = {table} AND event_time >= {horizon};

-- name: refused_events
SELECT count(*) OVER (), key, event, status, reason FROM anomalies
WHERE table_name = $1
ORDER BY event_time DESC
LIMIT {limit};

-- name: keys_without_event
-- A key with pruned events may well have had it.
SELECT count(*) OVER (), {key}::text, status FROM {table} AS stored
WHERE NOT EXISTS (SELECT FROM {history} AS event WHERE event.{key} = stored.{key} AND {expected})
    AND NOT EXISTS (SELECT FROM {checkpoints} AS past WHERE past.{key} = stored.{key} AND past._pinned)
ORDER BY stored.event_time DESC
LIMIT {limit};

-- name: estimated_rows
SELECT sum(n_live_tup)::bigint FROM pg_stat_user_tables
WHERE relid = to_regclass(quote_ident($1))
    OR relid IN (SELECT relid FROM pg_partition_tree(to_regclass(quote_ident($1))));

-- name: places_without_dead_letter
SELECT kafka_partition, kafka_offset FROM {given}
WHERE NOT EXISTS (
    SELECT FROM dead_letters AS letter
    WHERE (letter.kafka_offset, letter.partition, letter.topic_id, letter.stream)
        = (given.kafka_offset, given.kafka_partition, $2, $1)
    OFFSET 0
) AND NOT EXISTS (
    SELECT FROM _forgotten
    WHERE stream = $1 AND field = '_place' AND digest = _place($2, kafka_partition, kafka_offset)
    OFFSET 0
);
