-- The relations that every pipeline has. Those of its streams come from their declarations.
-- A name that starts with an underscore is not for readers.

CREATE TABLE _streams (
    stream text PRIMARY KEY,
    fingerprint text NOT NULL,
    description jsonb NOT NULL,
    horizon timestamptz,  -- events before it were pruned, and no more are taken
    forgotten_by text[] NOT NULL DEFAULT '{}'  -- the fields that _forgotten has rows for
);

-- Where the sinks stand in each partition of a stream's ordered topic.
CREATE TABLE _offsets (
    stream text,
    partition integer,
    topic_id text NOT NULL,
    next_offset bigint NOT NULL,
    trusted_from bigint NOT NULL,  -- batches below it predate a recovery: their positions are void
    PRIMARY KEY (stream, partition)
) WITH (fillfactor = 20);

-- How much of each partition of a stream's source topic is applied.
CREATE TABLE _positions (
    stream text,
    partition integer,
    topic_id text NOT NULL,
    start_offset bigint NOT NULL,
    position bigint NOT NULL,
    watermark timestamptz,
    advanced_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (stream, partition)
) WITH (fillfactor = 20);

-- Digests of what was erased, so that a replay does not bring it back.
CREATE TABLE _forgotten (
    stream text,
    field text,
    digest bytea,
    received_through timestamptz NOT NULL,
    PRIMARY KEY (stream, field, digest)
);

-- A day of counts for `status` and the dashboard. Each sink writes to a lane of its own.
CREATE TABLE _activity (
    stream text,
    at timestamptz,
    lane integer,
    applied bigint NOT NULL,
    late bigint NOT NULL,
    repeated bigint NOT NULL,
    repaired bigint NOT NULL,
    dead bigint NOT NULL,
    backlog bigint NOT NULL,
    delay interval,
    lateness bigint[] NOT NULL,
    PRIMARY KEY (stream, at, lane)
) WITH (fillfactor = 70);

CREATE TABLE dead_letters (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stream text NOT NULL,
    topic text NOT NULL,
    topic_id text NOT NULL,
    partition integer NOT NULL,
    kafka_offset bigint NOT NULL,
    received_at timestamptz NOT NULL,
    kind text NOT NULL CHECK (kind IN ('invalid', 'conflict', 'pruned')),
    reason text NOT NULL,
    payload bytea,
    UNIQUE (kafka_offset, partition, topic_id, stream)
);
CREATE INDEX _dead_letters_by_stream ON dead_letters (stream, id);

CREATE TABLE anomalies (
    stream text NOT NULL,
    table_name text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    event_id text COLLATE "C" NOT NULL,
    event_time timestamptz NOT NULL,
    event text,
    status text NOT NULL,
    reason text NOT NULL
);
CREATE INDEX _anomalies_by_key ON anomalies (table_name, key, event_time);

-- A table's changes commit in the order of their IDs, so `id > cursor` skips none.
CREATE TABLE changes (
    id bigint GENERATED ALWAYS AS IDENTITY,
    table_name text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    old_status text,
    new_status text,
    event_id text COLLATE "C",
    event_time timestamptz,
    repair boolean NOT NULL,
    changed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (table_name, id)
);

CREATE TABLE _cursors (
    table_name text,
    reader text,
    last_id bigint NOT NULL,
    PRIMARY KEY (table_name, reader)
);

CREATE VIEW progress AS
SELECT stream, CASE WHEN every(watermark IS NOT NULL) THEN min(watermark) END AS complete_through
FROM _positions
GROUP BY stream;

-- What _forgotten stores for a value, and for the place of a dead letter.
CREATE FUNCTION _digest(value text) RETURNS bytea LANGUAGE sql STABLE
RETURN sha256(convert_to(value, 'UTF8'));

CREATE FUNCTION _place(topic_id text, partition bigint, kafka_offset bigint) RETURNS bytea
LANGUAGE sql STABLE
RETURN _digest(concat_ws(':', topic_id, partition, kafka_offset));
