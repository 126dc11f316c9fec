-- name: changes_after
SELECT change_id, id, key, old_status, new_status, event_id, event_time, repair, changed_at,
    old::text, new::text
FROM changes
WHERE table_name = $1 AND id > $2
ORDER BY id
LIMIT 1000;

-- name: open_cursor
INSERT INTO _cursors AS stored VALUES ($1, $2, $3)
ON CONFLICT (table_name, reader) DO UPDATE SET last_id = greatest(stored.last_id, excluded.last_id)
RETURNING last_id;

-- name: read_cursor
SELECT last_id FROM _cursors WHERE table_name = $1 AND reader = $2;

-- name: move_cursor
-- After a restore the cursor stands elsewhere, or the change is not there.
UPDATE _cursors SET last_id = $4
WHERE (table_name, reader, last_id) = ($1, $2, $3)
    AND EXISTS (SELECT FROM changes WHERE (table_name, id, change_id) = ($1, $4, $5));

-- name: newest_change_among
SELECT max(id) FROM changes WHERE table_name = $1 AND id = ANY($2::bigint[]);

-- name: has_feed
SELECT name, feed FROM _tables WHERE $1 IN (name, former_name) ORDER BY name = $1 DESC LIMIT 1;
