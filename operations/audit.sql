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

-- name: refused_events
SELECT count(*) OVER (), key, event, status, reason FROM anomalies
WHERE table_name = $1
ORDER BY event_time DESC
LIMIT {limit};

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
