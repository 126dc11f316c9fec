-- name: changes_after
SELECT change_id, id, key, old_status, new_status, event_id, event_time, repair, changed_at,
    old::text, new::text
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
SELECT feed FROM _tables WHERE name = $1;
