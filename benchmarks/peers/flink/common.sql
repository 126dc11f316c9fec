-- What both jobs begin with. A blank line ends a statement.
SET 'parallelism.default' = '2';
SET 'pipeline.object-reuse' = 'true';
SET 'rest.bind-address' = '127.0.0.1';
SET 'jobmanager.bind-host' = '127.0.0.1';
SET 'taskmanager.bind-host' = '127.0.0.1';
SET 'restart-strategy.type' = 'none';
SET 'state.backend.type' = 'hashmap';
SET 'execution.checkpointing.interval' = '30 s';
SET 'execution.checkpointing.dir' = 'file://${STATE}';
SET 'taskmanager.memory.managed.size' = '512 mb';
SET 'taskmanager.memory.network.min' = '128 mb';
SET 'taskmanager.memory.network.max' = '128 mb';
SET 'table.local-time-zone' = 'UTC';
SET 'table.exec.sink.upsert-materialize' = 'NONE';

CREATE TABLE topic (
    event_time TIMESTAMP_LTZ(3),
    received_at TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL,
    read_at AS PROCTIME(),
    WATERMARK FOR event_time AS event_time - INTERVAL '1' SECOND * ${GRACE_SECONDS}
) WITH (
    'connector' = 'kafka',
    'properties.bootstrap.servers' = '${KAFKA}',
    'properties.group.id' = '${NAME}',
    'properties.max.poll.records' = '5000',
    'properties.enable.metrics.push' = 'false',
    'scan.startup.mode' = 'earliest-offset',
    'format' = 'json',
    'json.timestamp-format.standard' = 'ISO-8601'
);

CREATE TABLE postgres WITH (
    'connector' = 'jdbc',
    'url' = '${JDBC_URL}&reWriteBatchedInserts=true&stringtype=unspecified',
    'sink.buffer-flush.max-rows' = '5000',
    'sink.buffer-flush.interval' = '250 ms'
);
