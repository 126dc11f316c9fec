-- name: use_any_plan
SET LOCAL enable_seqscan = on;
SET LOCAL enable_hashjoin = on;
SET LOCAL enable_mergejoin = on;

-- name: keys_after
-- A limit that the planner cannot see makes it read the index in order, whatever the statistics say.
(SELECT DISTINCT {key} FROM {relation} WHERE ({key}) IS NOT NULL AND {after} ORDER BY {key} LIMIT (SELECT {most}));
