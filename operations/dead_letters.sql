-- name: dead_letters_after
-- A page ends with the letter that takes its payloads past $4 bytes.
SELECT id, stream, topic, topic_id, partition, kafka_offset, received_at, kind, reason, payload,
    key, headers, cut, untimed
FROM (
    SELECT *, sum(length(payload)) OVER (ORDER BY id) - coalesce(length(payload), 0) AS bytes_before
    FROM dead_letters
    WHERE id > $1 AND ($2::text IS NULL OR stream = $2) AND ($3::bigint[] IS NULL OR id = ANY($3))
    ORDER BY id
    LIMIT 200
) AS page
WHERE coalesce(bytes_before, 0) < $4
ORDER BY id;

-- name: newest_dead_letters
SELECT id, stream, topic, topic_id, partition, kafka_offset, received_at, kind, reason,
    substring(payload FOR $3), substring(key FOR $3), headers, cut, untimed
FROM dead_letters
WHERE $1::text IS NULL OR stream = $1
ORDER BY id DESC
LIMIT $2;

-- name: restate_dead_letter
UPDATE dead_letters SET kind = $2, reason = $3 WHERE id = $1;
