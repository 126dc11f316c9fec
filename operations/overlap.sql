-- name: events_from_files
-- Those whose ID `publish` made: a version 8 UUID of a file's digest and a row's number.
SELECT * FROM {history}
WHERE event_time BETWEEN $1 AND $2 AND event_id::text LIKE '________-____-8___-a___-__00________';
