-- No statement here reads more as the history grows. Times leave as epoch milliseconds.

-- name: dashboard_limits
SET TRANSACTION READ ONLY;
SET LOCAL statement_timeout = '10s';
SET LOCAL max_parallel_workers_per_gather = 0;

-- name: activity_series
WITH _moments AS (
    SELECT at, sum(applied) AS applied, sum(late) AS late, sum(repeated) AS repeated,
        sum(dead) AS dead, sum(backlog) AS backlog, max(delay) AS delay
    FROM _activity
    WHERE stream = $1 AND at >= date_bin($3, now() - $2::interval, 'epoch')
    GROUP BY at
)
SELECT (extract(epoch FROM step) * 1000)::bigint AS at,
    coalesce(sum(applied), 0)::bigint AS applied, coalesce(sum(late), 0)::bigint AS late,
    coalesce(sum(repeated), 0)::bigint AS repeated, coalesce(sum(dead), 0)::bigint AS dead,
    max(backlog)::bigint AS backlog, extract(epoch FROM max(delay))::float8 AS delay_s
FROM generate_series(date_bin($3, now() - $2::interval, 'epoch'), now(), $3) AS step
LEFT JOIN _moments ON date_bin($3, _moments.at, 'epoch') = step
GROUP BY step
ORDER BY step;

-- name: recent_applied
-- The events of the stream's last active minute, and the start of its last active step.
SELECT coalesce(sum(applied), 0)::bigint, max(at)
FROM _activity
WHERE stream = $1 AND applied > 0 AND at >= (
    SELECT at - interval '1 minute' FROM _activity WHERE stream = $1 AND applied > 0
    ORDER BY at DESC LIMIT 1
);

-- name: history_heaps
SELECT oid::regclass::text, pg_relation_size(oid) / current_setting('block_size')::integer
FROM pg_class
WHERE relkind = 'r' AND oid IN (
    SELECT to_regclass(quote_ident($1))
    UNION ALL
    SELECT inhrelid FROM pg_inherits WHERE inhparent = to_regclass(quote_ident($1))
)
ORDER BY oid;

-- name: heap_tail
-- The last row's page and item, and the most items on a page near it.
SELECT last[0]::bigint, last[1]::integer, (
    SELECT max((near.ctid::text::point)[1])::integer FROM {heap} AS near
    WHERE near.ctid >= format('(%s,0)', greatest(0, last[0]::bigint - 4))::tid
)
FROM (SELECT max(ctid)::text::point AS last FROM {heap} WHERE ctid >= $1::tid) AS _tail
WHERE last IS NOT NULL;

-- name: sample_arrivals
SELECT (extract(epoch FROM received_at) * 1000)::bigint,
    (extract(epoch FROM event_time) * 1000)::bigint,
    {key}::text,
    CASE WHEN NOT released_late THEN 'in time' WHEN {overtaken} THEN 'repaired' ELSE 'late' END,
    applied_at
FROM {heap} AS _event
WHERE ctid = ANY(ARRAY(
    SELECT format('(%s,%s)', place / $4::bigint, place % $4::bigint + 1)::tid
    FROM generate_series($1::bigint, $2::bigint, $3::bigint) AS place
));

-- name: is_overtaken
(
    SELECT min(applied_at) FROM (
        SELECT applied_at FROM {history}
        WHERE {key} = _event.{key} AND event_time > _event.event_time
        ORDER BY event_time LIMIT 8
    ) AS _later
) < _event.applied_at;

-- name: key_events
SELECT event_id::text AS id, kafka_partition AS partition, kafka_offset AS offset,
    released_late AS late, {values} AS values,
    extract(epoch FROM event_time)::float8 * 1000 AS happened,
    extract(epoch FROM received_at)::float8 * 1000 AS arrived,
    extract(epoch FROM applied_at)::float8 * 1000 AS applied
FROM (
    SELECT * FROM {source} AS _history WHERE {key} = $1::{kind} ORDER BY {newest_first} LIMIT $2
) AS _newest;

-- name: key_row
SELECT {values} FROM {relation} WHERE {key} = $1::{kind};

-- name: leading_groups
SELECT {group}, ({text})[1]
FROM (SELECT * FROM {view} ORDER BY {value} DESC NULLS LAST LIMIT $1) AS _leaders;

-- name: window_cutoff
SELECT window_start FROM {summary} WHERE window_start <= now()
ORDER BY window_start DESC OFFSET $1 LIMIT 1;

-- name: leading_series
-- The newest windows that have begun, of the groups that are the largest in them.
WITH _recent AS (
    SELECT {group} AS _group, ({text})[1] AS _text, window_start, {size} AS _size,
        dense_rank() OVER (ORDER BY window_start DESC) AS _age
    FROM {view}
    WHERE window_start > coalesce($1::timestamptz, '-infinity') AND window_start <= now()
), _leaders AS (
    SELECT _group, sum(_size) AS _total FROM _recent WHERE _age <= $2
    GROUP BY _group ORDER BY _total DESC NULLS LAST, _group LIMIT $3
)
SELECT _group, _text, (extract(epoch FROM window_start) * 1000)::bigint
FROM _recent JOIN _leaders USING (_group)
WHERE _age <= $2
ORDER BY _total DESC NULLS LAST, _group, window_start;

-- name: shown_dead_letters
SELECT id, partition, kafka_offset, received_at, kind, left(reason, $3) AS reason,
    substring(payload FOR $3) AS payload, length(payload) > $3 AS is_cut
FROM dead_letters
WHERE stream >= $1 AND stream <= $1  -- with "=", the planner may walk all streams' letters by ID
ORDER BY stream DESC, id DESC
LIMIT $2;

-- name: shown_anomalies
SELECT table_name, key, event_time, event, status, reason, count(*) OVER () AS among
FROM (SELECT * FROM anomalies WHERE table_name = ANY($1) LIMIT $3) AS some_rows
ORDER BY event_time DESC, event_id
LIMIT $2;

-- name: key_anomalies
SELECT event_id, status, reason FROM anomalies WHERE table_name = $1 AND key = $2
ORDER BY event_time DESC LIMIT 100;
