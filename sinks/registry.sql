-- name: stream_state
-- A restore builds indexes last. Until they are all there, nothing may be written.
SELECT fingerprint, horizon, forgotten_by,
    (SELECT min(name) FROM unnest($2::text[]) AS name WHERE to_regclass(quote_ident(name)) IS NULL),
    (SELECT max(number) FROM _migrations)
FROM _streams
WHERE stream = $1;
