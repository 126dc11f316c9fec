-- name: offsets
SELECT partition, topic_id, next_offset, trusted_from FROM _offsets WHERE stream = $1;

-- name: all_offsets
SELECT stream, partition, topic_id, next_offset, trusted_from FROM _offsets;

-- name: move_offsets
UPDATE _offsets AS stored SET topic_id = given.new_topic_id, next_offset = given.new_offset
FROM unnest($2::integer[], $3::text[], $4::bigint[], $5::text[], $6::bigint[], $7::bigint[])
    AS given (partition, new_topic_id, new_offset, topic_id, next_offset, trusted_from)
WHERE stream = $1 AND stored.partition = given.partition
    AND (stored.topic_id, stored.next_offset, stored.trusted_from)
        = (given.topic_id, given.next_offset, given.trusted_from);

-- name: set_offsets
INSERT INTO _offsets
SELECT $1, * FROM unnest($2::integer[], $3::text[], $4::bigint[], $5::bigint[])
ON CONFLICT (stream, partition) DO UPDATE
SET topic_id = excluded.topic_id, next_offset = excluded.next_offset,
    trusted_from = excluded.trusted_from;

-- name: positions
SELECT partition, topic_id, start_offset, position, (extract(epoch FROM watermark) * 1000000)::bigint,
    first_topic_id
FROM _positions
WHERE stream = $1;

-- name: set_positions
INSERT INTO _positions AS stored
    (stream, partition, topic_id, start_offset, position, watermark, first_topic_id)
SELECT $1, partition, topic_id, start_offset, position,
    timestamptz 'epoch' + watermark * interval '1 microsecond', first_topic_id
FROM unnest($2::integer[], $3::text[], $4::bigint[], $5::bigint[], $6::bigint[], $7::text[])
    AS given (partition, topic_id, start_offset, position, watermark, first_topic_id)
ON CONFLICT (stream, partition) DO UPDATE
SET topic_id = excluded.topic_id, start_offset = excluded.start_offset,
    position = excluded.position, watermark = excluded.watermark,
    first_topic_id = excluded.first_topic_id,
    advanced_at = CASE WHEN excluded.position = stored.position THEN stored.advanced_at ELSE now() END;

-- name: all_positions
SELECT stream, topic_id, partition, position FROM _positions;

-- name: forget_progress
WITH _gone AS (DELETE FROM _offsets WHERE stream = $1) DELETE FROM _positions WHERE stream = $1;
