-- name: keep_sample
INSERT INTO _samples (stream, applied, events, repairs) VALUES ($1, $2, $3::text[], $4::text[]);

-- name: trim_samples
DELETE FROM _samples WHERE stream = $1 AND id <= (
    SELECT id FROM _samples WHERE stream = $1 ORDER BY id DESC OFFSET $2 LIMIT 1
);
