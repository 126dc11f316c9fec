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
