-- name: transaction_settings
SET LOCAL search_path = {schema}, pg_temp;
SET LOCAL application_name = {application};
SET LOCAL lock_timeout = '2s';
SET LOCAL statement_timeout = 0;
SET LOCAL TimeZone = 'UTC';
SET LOCAL DateStyle = 'ISO';
SET LOCAL extra_float_digits = 1;
SET LOCAL work_mem = '32MB';
SET LOCAL jit = off;

-- name: use_indexes
SET LOCAL enable_seqscan = off;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = off;

-- name: lock_exclusive
SELECT pg_advisory_xact_lock(hashtextextended($1, 0));

-- name: lock_shared
SELECT pg_advisory_xact_lock_shared(hashtextextended($1, 0));

-- name: lock_try
SELECT pg_try_advisory_xact_lock(hashtextextended($1, 0));

-- name: evict_frozen
SELECT count(pg_terminate_backend(pid))
FROM pg_stat_activity
WHERE application_name = $1 AND usename = current_user AND datname = current_database()
    AND xact_start IS NOT NULL AND wait_event_type = 'Client'
    AND state_change < now() - make_interval(secs => $2);
