-- name: keep_dead_letters
INSERT INTO dead_letters (
    stream, topic, topic_id, kind, received_at, partition, kafka_offset,
    reason, payload, key, headers, cut, untimed
)
SELECT $1, $2, $3, $4, received_at, kafka_partition, kafka_offset,
    reason, payload, key, headers::jsonb, coalesce(cut, false), coalesce(untimed, false)
FROM {given}
WHERE NOT EXISTS (
    SELECT FROM _forgotten
    WHERE stream = $1 AND field = '_place' AND digest = _place($3, kafka_partition, kafka_offset)
    OFFSET 0
) AND NOT EXISTS (
    SELECT FROM _pruned JOIN _streams USING (stream)
    WHERE (stream, topic_id, partition) = ($1, $3, kafka_partition) AND kafka_offset < end_offset
        AND (received_at < horizon OR untimed)
    OFFSET 0
)
ON CONFLICT DO NOTHING;

-- name: append_to_dead_letter
UPDATE dead_letters SET payload = payload || $5
WHERE (stream, topic_id, partition, kafka_offset) = ($1, $2, $3, $4) AND length(payload) = $6;
