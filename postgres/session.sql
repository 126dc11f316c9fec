-- name: transaction_settings
SET LOCAL search_path = {schema}, pg_temp;
SET LOCAL application_name = {application};
SET LOCAL lock_timeout = '2s';
SET LOCAL statement_timeout = 0;
SET LOCAL idle_in_transaction_session_timeout = {silence};
SET LOCAL TimeZone = 'UTC';
SET LOCAL DateStyle = 'ISO';
SET LOCAL extra_float_digits = 1;
SET LOCAL work_mem = '32MB';
SET LOCAL jit = off;

-- name: no_transaction_timeout
-- From PostgreSQL 17 on.
SET LOCAL transaction_timeout = 0;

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

-- name: waiting_for_client
-- The row of a client that is only slow differs from one look to the next.
SELECT pid, state_change, copying.bytes_processed
FROM pg_stat_activity AS session LEFT JOIN pg_stat_progress_copy AS copying USING (pid)
WHERE application_name IN ('inorder sink ' || $1, 'inorder command ' || $1)
    AND usename = current_user AND session.datname = current_database()
    AND xact_start IS NOT NULL AND wait_event_type = 'Client'
    AND state_change < now() - make_interval(secs => $2);

-- name: terminate
SELECT count(pg_terminate_backend(pid)) FROM unnest($1::integer[]) AS pid;

-- name: lock_holders
-- The age of another role's transaction is hidden, but its locks are not.
SELECT format('pid %s (%s)', pid, concat_ws(', ', nullif(application_name, ''), 'role ' || usename))
FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid() AND usename IS NOT NULL
    AND coalesce(xact_start < now() - interval '3 seconds', true)
    AND pid IN (
        SELECT pid FROM pg_locks LEFT JOIN pg_class ON pg_class.oid = relation
        WHERE granted AND mode <> 'AccessShareLock' AND (
            relnamespace = to_regnamespace(quote_ident($1))
            OR locktype = 'advisory' AND application_name LIKE 'inorder % ' || $1
        )
    )
ORDER BY xact_start
LIMIT 3;
