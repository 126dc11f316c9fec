-- No statement here reads more as the history grows. Times leave as epoch milliseconds.

-- name: dashboard_limits
SET TRANSACTION READ ONLY;
SET LOCAL statement_timeout = '10s';
SET LOCAL max_parallel_workers_per_gather = 0;

-- name: activity_series
WITH _moments AS (
    SELECT at, sum(applied) AS applied, sum(late) AS late, sum(repeated) AS repeated,
        sum(repaired) AS repaired, sum(dead) AS dead, sum(backlog) AS backlog, max(delay) AS delay
    FROM _activity
    WHERE stream = $1 AND at >= date_bin($3, now() - $2::interval, 'epoch')
    GROUP BY at
)
SELECT (extract(epoch FROM step) * 1000)::bigint AS at,
    coalesce(sum(applied), 0)::bigint AS applied, coalesce(sum(late), 0)::bigint AS late,
    coalesce(sum(repeated), 0)::bigint AS repeated, coalesce(sum(dead), 0)::bigint AS dead,
    coalesce(sum(repaired), 0)::bigint AS repaired,
    max(backlog)::bigint AS backlog, extract(epoch FROM max(delay))::float8 AS delay_s
FROM generate_series(date_bin($3, now() - $2::interval, 'epoch'), now(), $3) AS step
LEFT JOIN _moments ON date_bin($3, _moments.at, 'epoch') = step
GROUP BY step
ORDER BY step;

-- name: newest_samples
-- As many as it takes to have $2 events.
SELECT applied, events, repairs FROM (
    SELECT *, sum(cardinality(events)) OVER (ORDER BY id DESC) - cardinality(events) AS _newer
    FROM (SELECT * FROM _samples WHERE stream = $1 ORDER BY id DESC LIMIT $2) AS _newest
) AS _counted
WHERE _newer < $2;

-- name: sampled_events
SELECT (extract(epoch FROM received_at) * 1000)::bigint,
    (extract(epoch FROM event_time) * 1000)::bigint,
    ARRAY[{key}],
    CASE WHEN event_id = ANY($2::{kind}[]) THEN 'repaired' WHEN released_late THEN 'late' ELSE 'in time' END
FROM {history}
WHERE event_id = ANY($1::{kind}[]);

-- name: searched_events
-- IDs that carry an order make these the newest. Whatever the sample shows can be found as well.
(
    SELECT * FROM {history} WHERE event_id IN (
        (SELECT event_id FROM {history} ORDER BY event_id DESC LIMIT {most})
        UNION ALL
        (SELECT unnest(events || repairs)::{kind} FROM _samples WHERE stream = {stream} ORDER BY id DESC LIMIT 3000)
    )
);

-- name: key_events
SELECT event_id::text AS id, kafka_partition AS partition, kafka_offset AS offset,
    released_late AS late, {values} AS values,
    extract(epoch FROM event_time)::float8 * 1000 AS happened,
    extract(epoch FROM received_at)::float8 * 1000 AS arrived,
    extract(epoch FROM applied_at)::float8 * 1000 AS applied
FROM (
    SELECT * FROM {source} AS _history WHERE {is_key} ORDER BY {newest_first} LIMIT {most}
) AS _newest;

-- name: key_rows
SELECT {values} FROM {source} AS _source WHERE {is_key} ORDER BY {order} LIMIT {most};

-- name: first_rows
SELECT {values} FROM (SELECT * FROM {source} AS _source {order} LIMIT $1) AS _first;

-- name: leading_groups
SELECT {group}, ({text})[1], _groups FROM (
    SELECT *, count(*) OVER () AS _groups FROM {source} AS _source
    ORDER BY {value} DESC NULLS LAST, {group} LIMIT $1
) AS _leaders;

-- name: window_cutoff
SELECT window_start FROM {summary} WHERE window_start <= now()
ORDER BY window_start DESC OFFSET $1 LIMIT 1;

-- name: newest_windows
-- The database that cut the windows says what the zone's clock showed.
SELECT window_start, min(window_end), (window_start AT TIME ZONE {zone})::text
FROM {source} AS _source
WHERE window_start > coalesce($1::timestamptz, '-infinity') AND window_start <= $2::timestamptz
GROUP BY window_start
ORDER BY window_start DESC
LIMIT $3;

-- name: leading_series
SELECT {group}, json_object_agg((extract(epoch FROM window_start) * 1000)::bigint, ({text})[1]),
    count(*) OVER ()
FROM {source} AS _source
WHERE window_start BETWEEN $1 AND $2
GROUP BY {key}
ORDER BY sum({size}) DESC NULLS LAST, 1
LIMIT $3;

-- name: shown_dead_letters
SELECT id, partition, kafka_offset, received_at, kind, left(reason, $3) AS reason,
    substring(payload FOR $3) AS payload, length(payload) > $3 AS is_cut,
    substring(key FOR $3) AS key, left(headers::text, $3) AS headers
FROM dead_letters
WHERE stream >= $1 AND stream <= $1  -- with "=", the planner may walk all streams' letters by ID
ORDER BY stream DESC, id DESC
LIMIT $2;

-- name: shown_anomalies
SELECT table_name, key, event_time, event, status, reason, count(*) OVER () AS among
FROM (SELECT * FROM anomalies WHERE table_name = ANY($1) LIMIT $3) AS some_rows
ORDER BY event_time DESC NULLS LAST, event_id
LIMIT $2;

-- name: key_anomalies
SELECT event_id, reason FROM anomalies WHERE table_name = $1 AND key = $2
ORDER BY event_time DESC LIMIT $3;
