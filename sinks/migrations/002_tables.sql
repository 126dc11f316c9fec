-- Tables belong to the pipeline, and are described apart from its streams.
CREATE TABLE _tables (
    name text PRIMARY KEY,
    streams text[] NOT NULL,  -- whose events reach it
    description jsonb NOT NULL,
    relations text[] NOT NULL,  -- all that is behind it, in the order of creation
    feed boolean NOT NULL
);

-- These descriptions match no declaration, so each table is rebuilt, from what pruning has left too.
INSERT INTO _tables
SELECT name, ARRAY[stream],
    jsonb_build_object(
        'kind', 'keyed',
        'inputs', jsonb_build_object(replace(stream, '-', '_') || '_history', jsonb_build_array(old -> 'key')),
        'columns', old -> 'columns',
        'where', old -> 'where',
        'order', description -> 'order',
        'machine', regexp_replace((old -> 'machine')::text, '\{"if": "([^"\\]|\\.)*", "then"', '{"if": true, "then"', 'g')::jsonb
    ),
    ARRAY['_' || name || '_checkpoints', name],
    (old ->> 'feed')::boolean
FROM _streams, jsonb_each(description -> 'keyed') AS keyed (name, old)
UNION ALL
SELECT name, ARRAY[stream],
    old || jsonb_build_object(
        'kind', 'totals', 'input', coalesce(old ->> 'over', replace(stream, '-', '_') || '_history')
    ),
    ARRAY['_' || name || '_baseline', '_' || name || '_deltas', name || '_summary', '_' || name || '_keep', name],
    false
FROM _streams, jsonb_each(description -> 'totals') AS totals (name, old);

UPDATE _streams SET description = description - 'keyed' - 'totals';

-- A primary key takes the place of a keyed table's unique index, unless a foreign key rests on that.
DO $$
DECLARE
    old record;
BEGIN
    FOR old IN SELECT name, description FROM _tables LOOP
        EXECUTE format('DROP INDEX IF EXISTS %I', '_' || old.name || '_by_time');
        CONTINUE WHEN old.description ->> 'kind' <> 'keyed';
        EXECUTE format(
            'ALTER TABLE %I ADD CONSTRAINT %I PRIMARY KEY (%I)', old.name, '_' || old.name || '_pkey',
            jsonb_path_query_first(old.description, '$.inputs.*[0]') #>> '{}'
        );
        BEGIN
            EXECUTE format('DROP INDEX %I', '_' || old.name || '_key');
        EXCEPTION WHEN dependent_objects_still_exist THEN
            NULL;
        END;
    END LOOP;
END
$$;

-- Not every kind of table has a status, nor every anomaly an event.
ALTER TABLE anomalies ALTER status DROP NOT NULL, ALTER event_id DROP NOT NULL,
    ALTER event_time DROP NOT NULL, REPLICA IDENTITY FULL;

-- `id` is the cursor. `change_id` names a change, and stays the same when events are replayed.
ALTER TABLE changes ALTER id DROP IDENTITY,
    ADD change_id text COLLATE "C", ADD old jsonb, ADD new jsonb;
UPDATE changes SET change_id = id;
ALTER TABLE changes ALTER change_id SET NOT NULL;
CREATE INDEX _changes_by_name ON changes (change_id);
