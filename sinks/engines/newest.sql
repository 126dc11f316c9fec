-- name: upsert_newest
INSERT INTO {table} AS stored ({columns})
SELECT * FROM {given}
ON CONFLICT ({key}) DO UPDATE SET {assignments}, updated_at = now()
WHERE ({stored_order}) < ({new_order});
