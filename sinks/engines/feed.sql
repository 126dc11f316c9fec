-- name: record_changes
-- A change is named by what it says and by how often the same was said before, so a replay names it
-- alike. Cursors follow the clock, so that those given out before a restore are not given again.
WITH _rows AS (
    SELECT _line, _key, _event_id, _event_time, {old} AS old, {new} AS new FROM {given}
), _changes AS (
    SELECT *, CASE WHEN $3 THEN old ->> 'status' END AS old_status,
        CASE WHEN $3 THEN new ->> 'status' END AS new_status
    FROM _rows
    WHERE old IS DISTINCT FROM new
), _named AS (
    SELECT *, left(encode(_digest(jsonb_build_array(
        $1::text, _key, coalesce(new ->> 'event_id', _event_id), old_status, new_status,
        CASE WHEN $3 THEN new -> 'event_time' ELSE new END
    )::text), 'hex'), 32) AS name
    FROM _changes
)
INSERT INTO changes
    (id, change_id, table_name, key, old_status, new_status, old, new, event_id, event_time, repair)
SELECT row_number() OVER (ORDER BY _line) + (
        SELECT greatest(
            max(id), (SELECT max(last_id) FROM _cursors WHERE table_name = $1),
            (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
        )
        FROM changes WHERE table_name = $1
    ),
    name || '-' || row_number() OVER (PARTITION BY name ORDER BY _line) + (
        SELECT coalesce(max(substr(change_id, 34)::bigint), 0) FROM changes
        WHERE change_id > name || '-' AND change_id < name || '.'
    ),
    $1, _key, old_status, new_status, old, new,
    CASE WHEN $3 THEN new ->> 'event_id' ELSE _event_id END,
    CASE WHEN $3 THEN (new ->> 'event_time')::timestamptz ELSE _event_time END,
    $2
FROM _named;

-- name: announce_changes
SELECT pg_notify($1, $2);

-- name: erase_changes
DELETE FROM changes WHERE table_name = $1 AND key = ANY($2::text[]);

-- name: erase_changes_by_field
DELETE FROM changes
WHERE table_name = $1 AND coalesce(new, old) ->> $2::text = ANY($3::text[]);

-- name: row_is_erased
-- Whether one side of a change may hold something of an erased event.
({side} ->> $2::text = ANY($3::text[]) OR {side} ->> 'event_id' = ANY($4::text[])
    OR ($5 AND key = ANY($6::text[]) AND {is_earlier} AND (repair OR event_time >= ($7::jsonb ->> key)::timestamptz)));

-- name: blank_changes
UPDATE changes
SET old = CASE WHEN {old_is_erased} THEN {blank_old} ELSE old END,
    new = CASE WHEN {new_is_erased} THEN {blank_new} ELSE new END,
    event_id = CASE WHEN event_id = ANY($4::text[]) THEN NULL ELSE event_id END
WHERE table_name = $1 AND ({old_is_erased} OR {new_is_erased} OR event_id = ANY($4::text[]));

-- name: blank_row
(SELECT jsonb_object_agg(name, CASE WHEN name = ANY($8::text[]) THEN value END) FROM jsonb_each({side}) AS member (name, value));

-- name: prune_changes
-- A named reader keeps what it has not yet read.
DELETE FROM changes
WHERE table_name = $1 AND changed_at < $2
    AND id <= ALL (SELECT last_id FROM _cursors WHERE table_name = $1);
