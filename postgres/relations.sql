-- name: merge_rows
MERGE INTO {table} AS stored USING {given} ON {same_key}
WHEN MATCHED AND {gone} THEN DELETE
WHEN MATCHED AND ({stored_values}) IS DISTINCT FROM ({given_values}) THEN UPDATE SET {assignments}
WHEN NOT MATCHED AND NOT {gone} THEN INSERT ({columns}) VALUES ({values});

-- name: delete_others
DELETE FROM {table} AS stored WHERE NOT EXISTS (SELECT FROM {given} AS given WHERE {same_key});

-- name: is_referenced
SELECT true FROM pg_constraint WHERE confrelid = to_regclass(quote_ident($1));

-- name: delete_other_rows
-- Rows may repeat, and not every type has an equality, so they go by their text and a number.
DELETE FROM {table} WHERE ctid IN (
    SELECT ctid FROM (
        SELECT ctid, ROW({columns})::text, row_number() OVER (PARTITION BY ROW({columns})::text) FROM {table}
    ) AS stored (ctid, _text, _number)
    LEFT JOIN (SELECT ROW({columns})::text, count(*) FROM {staged} GROUP BY 1) AS given (_text, _count) USING (_text)
    WHERE _number > coalesce(_count, 0)
);

-- name: insert_other_rows
INSERT INTO {table} ({columns})
SELECT {columns} FROM (
    SELECT *, ROW({columns})::text AS _text, row_number() OVER (PARTITION BY ROW({columns})::text) AS _number
    FROM {staged}
) AS given
LEFT JOIN (SELECT ROW({columns})::text, count(*) FROM {table} GROUP BY 1) AS stored (_text, _count) USING (_text)
WHERE _number > coalesce(_count, 0);

-- name: create_trigger
CREATE OR REPLACE FUNCTION {function}() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS {body};
CREATE OR REPLACE TRIGGER {function} AFTER INSERT ON {table}
REFERENCING NEW TABLE AS _inserted FOR EACH STATEMENT EXECUTE FUNCTION {function}();

-- name: check_constraints
-- Deferred ones too, which a dry run would otherwise never meet.
SET CONSTRAINTS ALL IMMEDIATE;
