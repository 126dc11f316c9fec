-- name: conflicting
-- The very record that was stored is no conflict, even if a newer model reads it differently.
-- Nor is a time that a server supplied anew for a second try.
SELECT given._line, CASE WHEN NOT _is_same THEN array_to_string({differences}, ', ') END AS _fields
FROM {given} JOIN {history} AS stored USING (event_id), LATERAL (
    SELECT (stored.received_at, stored.kafka_partition, stored.kafka_offset)
        = (given.received_at, given.kafka_partition, given.kafka_offset)
) AS _record (_is_same)
WHERE _is_same OR ({stored_fields}) IS DISTINCT FROM ({given_fields})
    OR (stored.event_time <> given.event_time AND NOT given._stamped);

-- name: forgotten_lines
SELECT given._line
FROM {given}
WHERE given.received_at <= (
    SELECT received_through FROM _forgotten AS forgotten
    WHERE (forgotten.stream, forgotten.field, forgotten.digest) = ($1, $2, _digest(given.{field}::text))
);

-- name: add_dead_letters
INSERT INTO dead_letters
    (stream, topic, topic_id, kind, received_at, partition, kafka_offset, reason, payload)
SELECT $1, $2, $3, $4, received_at, kafka_partition, kafka_offset, reason, payload
FROM {given}
WHERE NOT EXISTS (
    SELECT FROM _forgotten
    WHERE stream = $1 AND field = '_place' AND digest = _place($3, kafka_partition, kafka_offset)
    OFFSET 0
)
ON CONFLICT DO NOTHING;

-- name: extend_dead_letter
UPDATE dead_letters SET payload = payload || $5
WHERE (stream, topic_id, partition, kafka_offset) = ($1, $2, $3, $4) AND length(payload) = $6;

-- name: dismiss_dead_letters
-- Their places are remembered, so that a replay does not store them again.
WITH _dismissed AS (DELETE FROM dead_letters WHERE id = ANY($1) RETURNING *)
INSERT INTO _forgotten
SELECT stream, '_place', _place(topic_id, partition, kafka_offset), 'infinity' FROM _dismissed
ON CONFLICT DO NOTHING;
