-- name: offsets
SELECT partition, topic_id, next_offset, trusted_from FROM _offsets WHERE stream = $1;

-- name: lock_offsets
SELECT partition, topic_id, next_offset, trusted_from FROM _offsets
WHERE stream = $1 AND partition = ANY($2::integer[])
ORDER BY partition
FOR UPDATE;

-- name: set_offsets
INSERT INTO _offsets
SELECT $1, * FROM unnest($2::integer[], $3::text[], $4::bigint[], $5::bigint[])
ON CONFLICT (stream, partition) DO UPDATE
SET topic_id = excluded.topic_id, next_offset = excluded.next_offset,
    trusted_from = excluded.trusted_from;

-- name: positions
SELECT partition, topic_id, start_offset, position, (extract(epoch FROM watermark) * 1000000)::bigint
FROM _positions
WHERE stream = $1;

-- name: set_positions
INSERT INTO _positions AS stored (stream, partition, topic_id, start_offset, position, watermark)
SELECT $1, partition, topic_id, start_offset, position,
    timestamptz 'epoch' + watermark * interval '1 microsecond'
FROM unnest($2::integer[], $3::text[], $4::bigint[], $5::bigint[], $6::bigint[])
    AS given (partition, topic_id, start_offset, position, watermark)
ON CONFLICT (stream, partition) DO UPDATE
SET topic_id = excluded.topic_id, start_offset = excluded.start_offset,
    position = excluded.position, watermark = excluded.watermark,
    advanced_at = CASE WHEN excluded.position = stored.position THEN stored.advanced_at ELSE now() END;

-- name: all_positions
SELECT stream, topic_id, partition, position FROM _positions;

-- name: forget_progress
WITH _gone AS (DELETE FROM _offsets WHERE stream = $1) DELETE FROM _positions WHERE stream = $1;
