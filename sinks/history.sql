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
-- Only what an earlier version forgot has a time as its limit.
SELECT given._line
FROM {given}
WHERE (
    SELECT given.received_at <= received_through
        AND (ends IS NULL OR given.kafka_offset < (ends ->> ($3 || ':' || given.kafka_partition))::bigint)
    FROM _forgotten AS forgotten
    WHERE (forgotten.stream, forgotten.field, forgotten.digest) = ($1, $2, _digest({value}::text))
);

-- name: dismiss_dead_letters
-- Their places are remembered, so that a replay does not store them again.
WITH _dismissed AS (DELETE FROM dead_letters WHERE id = ANY($1) RETURNING *)
INSERT INTO _forgotten
SELECT stream, '_place', _place(topic_id, partition, kafka_offset), 'infinity' FROM _dismissed
ON CONFLICT DO NOTHING;
