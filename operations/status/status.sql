-- name: stream_standing
-- The rate is taken over three whole steps of _activity and the one that is filling.
SELECT now(),
    (SELECT complete_through FROM progress WHERE stream = $1),
    (
        SELECT round(coalesce(sum(applied), 0) / extract(epoch FROM now() - since), 2)::float8
        FROM _activity WHERE stream = $1 AND at >= since
    ),
    (SELECT count(*) FROM (SELECT FROM dead_letters WHERE stream = $1 LIMIT $3) AS some_rows),
    (SELECT count(*) FROM (SELECT FROM anomalies WHERE table_name = ANY($2) LIMIT $3) AS some_rows)
FROM date_bin('10 seconds', now() - interval '30 seconds', 'epoch') AS since;

-- name: activity_counts
SELECT coalesce(sum(applied), 0)::bigint, coalesce(sum(late), 0)::bigint,
    coalesce(sum(repeated), 0)::bigint, coalesce(sum(repaired), 0)::bigint,
    coalesce(sum(dead), 0)::bigint, coalesce(sum(skipped), 0)::bigint
FROM _activity
WHERE stream = $1 AND at >= date_bin('10 seconds', now() - $2::interval, 'epoch');

-- name: lateness_histogram
SELECT place::integer - 1, sum(events)::bigint
FROM _activity, unnest(lateness) WITH ORDINALITY AS bucket (events, place)
WHERE stream = $1 AND at >= date_bin('10 seconds', now() - $2::interval, 'epoch') AND events > 0
GROUP BY place;

-- name: applied_positions
SELECT partition, topic_id, position, advanced_at FROM _positions WHERE stream = $1;

-- name: count_rows
SELECT count(*) FROM (SELECT FROM {relation} LIMIT $1) AS some_rows;
