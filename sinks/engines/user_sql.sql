-- name: enter_user_sql
SET LOCAL enable_seqscan = on;
SET LOCAL enable_hashjoin = on;
SET LOCAL enable_mergejoin = on;
SET LOCAL DateStyle = 'ISO, MDY';
SET LOCAL IntervalStyle = 'postgres';
SET LOCAL bytea_output = 'hex';
SET LOCAL lc_monetary = 'C';
SET LOCAL lc_numeric = 'C';
SET LOCAL lc_time = 'C';
SET LOCAL default_text_search_config = 'simple';
SET LOCAL statement_timeout = {timeout};

-- name: leave_user_sql
SET LOCAL statement_timeout = 0;
SET LOCAL enable_seqscan = off;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = off;

-- name: create_trial_view
CREATE VIEW _trial AS SELECT FROM ({query}) AS trial;

-- name: impurity_of_trial_view
-- pg_depend leaves out PostgreSQL's own objects, so those are read from the view's parse tree.
-- Of the stable functions, most depend only on settings, which are fixed.
WITH rule AS (
    SELECT oid, ev_class, ev_action::text AS tree FROM pg_rewrite WHERE ev_class = '_trial'::regclass
)
SELECT 'relation', found[1]::oid::regclass::text
FROM rule, regexp_matches(tree, ':relid (\d+)', 'g') AS found
WHERE found[1]::oid NOT IN (0, ev_class)
UNION ALL
SELECT 'user', pg_describe_object(refclassid, refobjid, 0)
FROM rule JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = rule.oid
WHERE refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass, 'pg_type'::regclass)
UNION ALL
SELECT 'call', proname || '()'
FROM rule, regexp_matches(tree, ':(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g') AS found
JOIN pg_proc ON pg_proc.oid = found[1]::oid
WHERE provolatile = 'v' OR provolatile = 's' AND (
    pronargs = 0 OR proname = 'age'
    OR proname ~ '^(current_|has_|to_reg|pg_(?!input_|typeof))|_to_xml|_description$'
)
UNION ALL
SELECT 'call', 'a value such as current_date or current_user' FROM rule WHERE tree ~ 'SQLVALUEFUNCTION'
LIMIT 1;
