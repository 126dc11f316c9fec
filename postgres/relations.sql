-- name: merge_rows
MERGE INTO {table} AS stored USING {given} ON {same_key}
WHEN MATCHED AND {gone} THEN DELETE
WHEN MATCHED AND ({stored_values}) IS DISTINCT FROM ({given_values}) THEN UPDATE SET {assignments}
WHEN NOT MATCHED AND NOT {gone} THEN INSERT ({columns}) VALUES ({values});

-- name: delete_others
DELETE FROM {table} AS stored WHERE NOT EXISTS (SELECT FROM {given} AS given WHERE {same_key});

-- name: create_trigger
CREATE OR REPLACE FUNCTION {function}() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS {body};
CREATE OR REPLACE TRIGGER {function} AFTER INSERT ON {table}
REFERENCING NEW TABLE AS _inserted FOR EACH STATEMENT EXECUTE FUNCTION {function}();

-- name: check_constraints
-- Deferred ones too, which a dry run would otherwise never meet.
SET CONSTRAINTS ALL IMMEDIATE;
