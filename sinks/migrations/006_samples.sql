-- Some of the events that each of the last transactions applied, for the dashboard.
CREATE TABLE _samples (
    stream text,
    id bigint GENERATED ALWAYS AS IDENTITY,
    applied integer NOT NULL,  -- how many events they stand for
    events text[] NOT NULL,  -- their IDs
    repairs text[] NOT NULL,  -- the IDs of events that made a table repair their key
    PRIMARY KEY (stream, id)
);
