-- name: roll_up
WITH _drained AS (DELETE FROM {deltas} RETURNING *), {additions}
SELECT false, {emptied};

-- name: roll_up_hopping
-- Deltas are merged before they are spread, which multiplies them. However many groups there are,
-- each gets its turn within 50 roll-ups.
WITH _drained AS (DELETE FROM {deltas} RETURNING *),
_queued AS (
    SELECT *, dense_rank() OVER (ORDER BY _oldest, {by}) AS _turn FROM (
        SELECT {group}, {cells}, min(_last_start) OVER (PARTITION BY {by}) AS _oldest
        FROM _drained
        GROUP BY {group}
    ) AS merged
),
_last AS (SELECT greatest({turns}, max(_turn) / 50) AS _turn FROM _queued),
_moving AS (SELECT * FROM _queued WHERE _turn <= (TABLE _last)),
_staying AS (
    INSERT INTO {deltas} ({columns}) SELECT {columns} FROM _queued WHERE _turn > (TABLE _last)
    RETURNING true
),
{additions}
SELECT EXISTS (TABLE _staying), {emptied};

-- name: overlapping_sessions
-- Stored sessions last at least the gap and never overlap, so only so many can be in reach.
SELECT found.ctid FROM _reach AS part, LATERAL (
    SELECT ctid, window_start FROM {relation} AS stored
    WHERE {same_group} AND window_end > part.window_start
    ORDER BY window_end
    LIMIT date_part('epoch', part.window_end - part.window_start) / date_part('epoch', {gap}) + 2
) AS found
WHERE found.window_start < part.window_end AND {parts};

-- name: join_sessions
-- One look-up serves a group's parts that lie close together. The index is walked in order.
_parts AS ({parts}),
_reach AS (
    SELECT {by}min(window_start) AS window_start, max(window_end) AS window_end FROM _parts
    GROUP BY {by}date_bin(8 * {gap}, window_start, timestamptz 'epoch')
    ORDER BY {by}window_start
),
_joined AS (DELETE FROM {relation} WHERE ctid = ANY(ARRAY({overlapping})) RETURNING *),
{step} AS (INSERT INTO {relation} ({columns}) {joined} ORDER BY {by}window_end RETURNING ctid, _size);

-- name: relation_size
SELECT pg_relation_size($1::regclass);

-- name: delete_places
DELETE FROM {relation} WHERE ctid = ANY($1::tid[]);

-- name: refill_summary
{step} AS (INSERT INTO {summary} ({columns}) SELECT * FROM ({totals}) AS totals WHERE _size <> 0);

-- name: trigger_body
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtextextended({lock}, 0));
    {add_inserted};
    RETURN NULL;
END;

-- name: prune_windows
DELETE FROM {relation} WHERE window_end <= $1;

-- name: erase_rows
DELETE FROM {relation} WHERE {field} = ANY($1::text[]::{kind}[]);

-- name: try_zone
SELECT timestamptz 'epoch' AT TIME ZONE {zone};

-- name: evaluated
-- Each row has a subquery of its own, so whether it fails depends on no other row and on no plan.
SELECT * FROM (
    SELECT _row._sign, _values.* FROM ({rows}) AS _row, LATERAL (
        SELECT {values} FROM (SELECT {fields}) AS {input}{each} WHERE {where} OFFSET 0
    ) AS _values
) AS evaluated
WHERE CASE WHEN false THEN false {limits} ELSE true END;

-- name: evaluate_rows
WITH _rows AS MATERIALIZED ({evaluated}),
_failed (key, event_id, event_time, reason, _sign) AS (
    SELECT NULL::text COLLATE "C", NULL::text COLLATE "C", NULL::timestamptz, NULL::text, 0 WHERE false
);

-- name: evaluate_failing_rows
WITH _tried AS MATERIALIZED (
    SELECT {parsed}, reason AS _reason FROM (
        SELECT array_agg(to_jsonb(ARRAY[{texts}])) AS lot
        FROM (SELECT *, row_number() OVER () / 256 AS _lot FROM ({rows}) AS given) AS numbered
        GROUP BY _lot
    ) AS lots, _attempt({trial}, lot)
),
_rows AS MATERIALIZED ({evaluated}),
_failed (key, event_id, event_time, reason, _sign) AS (
    SELECT left({key}, 600) COLLATE "C", {event_id}::text COLLATE "C", {event_time}::timestamptz, _reason, _sign
    FROM _tried WHERE _reason IS NOT NULL
);

-- name: list_failed_rows
-- Only what differs is written, so a sink that takes a row back meanwhile still finds its anomaly.
_net AS (
    SELECT key, event_id, event_time, reason, sum(_sign) AS more FROM (
        TABLE _failed
        UNION ALL
        SELECT key, event_id, event_time, reason, -1 FROM anomalies WHERE table_name = {table} AND {is_whole}
    ) AS sides
    GROUP BY key, event_id, event_time, reason
),
_listed AS (
    INSERT INTO anomalies (stream, table_name, key, event_id, event_time, reason)
    SELECT {stream}, {table}, key, event_id, event_time, reason FROM _net, generate_series(1, more)
),
_cleared AS (
    DELETE FROM anomalies WHERE ctid = ANY(ARRAY(
        SELECT found.ctid FROM _net, LATERAL (
            SELECT ctid FROM anomalies AS own
            WHERE own.table_name = {table} AND own.key = _net.key
                AND (own.event_id, own.event_time, own.reason)
                    IS NOT DISTINCT FROM (_net.event_id, _net.event_time, _net.reason)
            LIMIT greatest(0, -more)
        ) AS found
        WHERE more < 0
    ))
);
