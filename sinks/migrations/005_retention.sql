-- A forgotten value is refused below these offsets, by '<topic ID>:<partition>'. Null is anywhere.
ALTER TABLE _forgotten ADD COLUMN ends jsonb;

-- Old records below these offsets of a source topic were pruned, and become no dead letters again.
CREATE TABLE _pruned (
    stream text,
    topic_id text,
    partition integer,
    end_offset bigint NOT NULL,
    PRIMARY KEY (stream, topic_id, partition)
);
INSERT INTO _pruned
SELECT stream, coalesce(first_topic_id, topic_id), partition, position
FROM _positions JOIN _streams USING (stream)
WHERE horizon IS NOT NULL;

ALTER TABLE _streams
    -- The history's columns that are no longer declared, each with the time since when.
    ADD COLUMN retired jsonb NOT NULL DEFAULT '{}',
    -- For each name that a field once had, the one that it has now.
    ADD COLUMN former_names jsonb NOT NULL DEFAULT '{}';

ALTER TABLE _tables
    -- Whether it holds what pruned events led to.
    ADD COLUMN is_pruned boolean NOT NULL DEFAULT false,
    ADD COLUMN former_name text;
UPDATE _tables SET is_pruned = true
FROM _streams
WHERE stream = streams[1] AND horizon IS NOT NULL AND _tables.description ->> 'over' IS NULL;

-- A refused migration could leave an integer column behind, in which floats were then stored bit for bit.
DO $$
DECLARE
    damaged record;
BEGIN
    FOR damaged IN
        SELECT attrelid::regclass AS history, attname AS field FROM _streams, pg_attribute
        WHERE attrelid = to_regclass(quote_ident(replace(stream, '-', '_') || '_history'))
            AND atttypid = 'bigint'::regtype
            AND description -> 'columns' -> attname::text ->> 'kind' = 'double precision'
    LOOP
        EXECUTE format(
            'ALTER TABLE %1$s ALTER %2$I TYPE double precision USING CASE '
            'WHEN %2$I >> 52 IN (0, -1, -2048) THEN CASE WHEN %2$I >> 52 = -2048 THEN 0 ELSE %2$I END '
            'ELSE sign(%2$I) * (1 + (%2$I & 4503599627370495) / 2::float8 ^ 52) '
            '* 2::float8 ^ ((%2$I >> 52 & 2047) - 1023) END',
            damaged.history, damaged.field
        );
    END LOOP;
EXCEPTION WHEN feature_not_supported THEN
    NULL;  -- a view reads the column, and `migrate` will name both
END
$$;
