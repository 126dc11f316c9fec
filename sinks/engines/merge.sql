-- name: roll_up
WITH _drained AS (DELETE FROM {deltas} RETURNING *),
_merged AS ({add} RETURNING stored.ctid, stored._size)
SELECT array_agg(ctid) FILTER (WHERE _size = 0)::text, false FROM _merged;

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
_merged AS ({add} RETURNING stored.ctid, stored._size)
SELECT array_agg(ctid) FILTER (WHERE _size = 0)::text, EXISTS (TABLE _staying) FROM _merged;

-- name: relation_size
SELECT pg_relation_size($1::regclass);

-- name: delete_places
DELETE FROM {relation} WHERE ctid = ANY($1::tid[]);

-- name: refill_summary
-- One statement, so one snapshot: the deltas that go are those of the rows that are counted.
WITH _drained AS (DELETE FROM {deltas})
INSERT INTO {summary} ({columns}) SELECT * FROM ({totals}) AS totals WHERE _size <> 0;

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
