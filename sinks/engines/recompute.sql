-- OFFSET 0 keeps a subquery as it is written. So each input is looked up by key, and no part of a
-- user's SQL is tried on another key's rows.

-- name: lock_keys
-- The keys are sorted. Until this transaction ends, whoever inserts one of them waits, even though
-- the rows are deleted at once.
WITH locked AS (INSERT INTO {locks} ({key}) SELECT * FROM {given} RETURNING ctid)
SELECT array_agg(ctid)::text FROM locked;

-- name: delete_locks
DELETE FROM {locks} WHERE ctid = ANY((SELECT $1::tid[])::tid[]);

-- name: look_up_by_index
-- Joins are still planned freely. But statistics lag behind a growing table, and every table that
-- these statements read is read by key.
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;

-- name: allow_bitmap_scans
SET LOCAL enable_bitmapscan = on;

-- name: results_of_keys
SELECT {values}, {fault} AS _fault
FROM (SELECT * FROM {given} WHERE {is_wanted} OFFSET 0) AS given,
    LATERAL ({query} OFFSET 0) AS result;

-- name: differing_rows
-- Of identical rows, as many are gained or lost as one side has more. A fault is no integer, so it
-- fails the statement.
_differing AS MATERIALIZED (
    SELECT * FROM (
        SELECT *, row_number() OVER equal AS _place, count(*) OVER equal AS _rows,
            sum(_sign) OVER equal AS _gain
        FROM (
            SELECT {columns}, 1 AS _sign, NULL::tid AS _row FROM ({results}) AS results
            WHERE _fault::integer IS NULL
            UNION ALL
            SELECT own.* FROM {given}, LATERAL (
                SELECT {columns}, -1, ctid FROM {table} AS own
                WHERE ({own_key}) = ({given_key}) OFFSET 0
            ) AS own
        ) AS sides
        WINDOW equal AS (
            PARTITION BY {identity} ORDER BY _sign
            ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
        )
    ) AS counted
    WHERE _place <= -_gain OR _place > _rows - _gain
);

-- name: write_differing_rows
WITH {differing},
_lost AS (DELETE FROM {table} WHERE ctid = ANY(ARRAY(SELECT _row FROM _differing WHERE _sign < 0))),
_gained AS (INSERT INTO {table} ({columns}) SELECT {columns} FROM _differing WHERE _sign > 0)
SELECT {reported} FROM _differing;

-- name: read_differing_rows
WITH {differing} SELECT {reported} FROM _differing;

-- name: try_each_key
-- A DO block takes and gives values only through settings.
#variable_conflict use_column
DECLARE
    _tried record;
    _reason text;
    _reasons text[] = ARRAY[]::text[];
BEGIN
    FOR _tried IN
        SELECT * FROM json_to_recordset(current_setting('inorder.keys')::json) AS given ({key})
    LOOP
        BEGIN
            _reason = (
                SELECT min(_fault) FROM ({results}) AS results HAVING count(ROW({columns})::text) > 0
            );
        EXCEPTION WHEN cardinality_violation OR data_exception THEN
            _reason = left(SQLERRM, 500);
        END;
        _reasons = array_append(_reasons, _reason);
    END LOOP;
    PERFORM set_config('inorder.reasons', _reasons::text, true);
END;

-- name: set_keys_to_try
SELECT set_config('inorder.keys', json_agg(_keys)::text, true) IS NULL
FROM (SELECT * FROM {given}) AS _keys;

-- name: reasons_of_keys
SELECT current_setting('inorder.reasons')::text[];

-- name: has_anomalies
SELECT true FROM anomalies WHERE table_name = $1 LIMIT 1;

-- name: failed_keys
SELECT key FROM anomalies WHERE table_name = $1 AND key = ANY($2::text[]);

-- name: clear_failed_keys
DELETE FROM anomalies WHERE table_name = $1 AND key = ANY($2::text[]);

-- name: list_failed_keys
INSERT INTO anomalies (stream, table_name, key, reason)
SELECT $1, $2, * FROM unnest($3::text[], $4::text[]);

-- name: largest_key
SELECT {rows}, row_number() OVER () - 1 FROM {given} ORDER BY 1 DESC LIMIT 1;

-- name: erase_notice
DELETE FROM _notices WHERE stream = $1 AND subject = $2;
