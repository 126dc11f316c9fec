-- name: count_activity
INSERT INTO _activity AS stored
    (stream, at, writer, applied, late, repeated, repaired, dead, skipped, backlog, delay, lateness)
VALUES (
    $1, date_bin('10 seconds', now(), 'epoch'), $2, $3, $4, $5, $6, $7, $8, $9,
    clock_timestamp() - $10::timestamptz, $11::bigint[]
)
ON CONFLICT (stream, at, writer) DO UPDATE
SET applied = stored.applied + excluded.applied,
    late = stored.late + excluded.late,
    repeated = stored.repeated + excluded.repeated,
    repaired = stored.repaired + excluded.repaired,
    dead = stored.dead + excluded.dead,
    skipped = stored.skipped + excluded.skipped,
    backlog = excluded.backlog,
    delay = greatest(stored.delay, excluded.delay),
    lateness = ARRAY(
        SELECT coalesce(a, 0) + coalesce(b, 0) FROM unnest(stored.lateness, excluded.lateness) AS _ (a, b)
    );

-- name: expire_activity
DELETE FROM _activity WHERE stream = $1 AND at < now() - interval '1 day';

-- name: leave_notice
INSERT INTO _notices AS stored VALUES ($1, $2, $3, now())
ON CONFLICT (stream, subject) DO UPDATE SET message = excluded.message, at = excluded.at;

-- name: notices
SELECT message FROM _notices WHERE stream = $1 AND at > now() - interval '1 day' ORDER BY subject;
