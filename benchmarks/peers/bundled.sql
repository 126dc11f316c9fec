-- The tables that every peer fills, and that PostgreSQL alone loads to find the limit.
CREATE TABLE reservations_history (
    event_id uuid PRIMARY KEY,
    event_time timestamptz NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now(),
    reservation_id text COLLATE "C" NOT NULL,
    user_id text COLLATE "C" NOT NULL,
    action text COLLATE "C" NOT NULL
);
CREATE INDEX ON reservations_history (reservation_id, event_time);

CREATE TABLE friend_calls_history (
    event_id uuid PRIMARY KEY,
    event_time timestamptz NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now(),
    friend text COLLATE "C" NOT NULL,
    caller_id text COLLATE "C" NOT NULL,
    reservation_id text COLLATE "C"
);

CREATE TABLE reservations (
    reservation_id text COLLATE "C" PRIMARY KEY,
    user_id text COLLATE "C" NOT NULL,
    status text COLLATE "C" NOT NULL,
    event_time timestamptz NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE friend_call_counts (
    friend text COLLATE "C" PRIMARY KEY,
    calls bigint NOT NULL
);

CREATE TABLE friend_calls_1m (
    friend text COLLATE "C",
    window_start timestamptz,
    window_end timestamptz NOT NULL,
    calls bigint NOT NULL,
    PRIMARY KEY (friend, window_start)
);

CREATE TABLE friend_calls_5m (LIKE friend_calls_1m INCLUDING ALL);

CREATE TABLE reservation_actions_1m (
    action text COLLATE "C",
    window_start timestamptz,
    window_end timestamptz NOT NULL,
    events bigint NOT NULL,
    PRIMARY KEY (action, window_start)
);
