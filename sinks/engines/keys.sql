-- name: use_any_plan
SET LOCAL enable_seqscan = on;
SET LOCAL enable_hashjoin = on;
SET LOCAL enable_mergejoin = on;

-- name: keys_after
(SELECT DISTINCT {key} FROM {relation} WHERE ({key}) IS NOT NULL AND {after} ORDER BY {key} LIMIT {most});
