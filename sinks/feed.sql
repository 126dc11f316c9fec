-- name: announce_changes
SELECT pg_notify($1, $2);

-- name: changes_after
SELECT id, key, old_status, new_status, event_id, event_time, repair, changed_at
FROM changes
WHERE table_name = $1 AND id > $2
ORDER BY id
LIMIT 1000;

-- name: read_cursor
SELECT last_id FROM _cursors WHERE table_name = $1 AND reader = $2;

-- name: move_cursor
INSERT INTO _cursors VALUES ($1, $2, $3)
ON CONFLICT (table_name, reader) DO UPDATE SET last_id = excluded.last_id;

-- name: has_feed
SELECT bool_or((description -> 'keyed' -> $1::text ->> 'feed')::boolean) FROM _streams;
