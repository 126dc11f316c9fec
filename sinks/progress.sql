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

-- name: count_activity
INSERT INTO _activity AS stored
VALUES (
    $1, date_bin('10 seconds', now(), 'epoch'), $2, $3, $4, $5, $6, $7, $8,
    clock_timestamp() - $9::timestamptz, $10::bigint[]
)
ON CONFLICT (stream, at, lane) DO UPDATE
SET applied = stored.applied + excluded.applied,
    late = stored.late + excluded.late,
    repeated = stored.repeated + excluded.repeated,
    repaired = stored.repaired + excluded.repaired,
    dead = stored.dead + excluded.dead,
    backlog = excluded.backlog,
    delay = greatest(stored.delay, excluded.delay),
    lateness = ARRAY(
        SELECT coalesce(a, 0) + coalesce(b, 0) FROM unnest(stored.lateness, excluded.lateness) AS _ (a, b)
    );

-- name: expire_activity
DELETE FROM _activity WHERE stream = $1 AND at < now() - interval '1 day';

-- name: all_positions
SELECT stream, topic_id, partition, position FROM _positions;

-- name: forget_progress
WITH _gone AS (DELETE FROM _offsets WHERE stream = $1) DELETE FROM _positions WHERE stream = $1;
