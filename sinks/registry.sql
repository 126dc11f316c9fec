-- name: stream_state
-- A restore builds indexes last. Until they are all there, nothing may be written.
SELECT fingerprint, horizon, forgotten_by,
    (SELECT min(name) FROM unnest($2::text[]) AS name WHERE to_regclass(quote_ident(name)) IS NULL),
    (SELECT max(number) FROM _migrations)
FROM _streams
WHERE stream = $1;

-- name: column_mismatch
SELECT format('%s.%s is %s, not %s', relation, name, coalesce(atttypid::regtype::text, 'missing'), type)
FROM unnest($1::text[], $2::text[], $3::text[]) AS declared (relation, name, type)
LEFT JOIN pg_attribute ON attrelid = to_regclass(quote_ident(relation)) AND attname = name
WHERE atttypid IS DISTINCT FROM type::regtype;

-- name: complete_through
SELECT CASE WHEN count(complete_through) = cardinality($1::text[]) THEN min(complete_through) END
FROM progress WHERE stream = ANY($1);
