-- The tables that Flink fills in the Nexmark job. Each has a primary key and no other index.
CREATE TYPE envelope AS (event_id bigint, event_time timestamptz, received_at timestamptz);
CREATE TYPE bands AS (total_bids bigint, rank1_bids bigint, rank2_bids bigint, rank3_bids bigint);

CREATE TABLE person_history (
    LIKE envelope, id bigint, name text, email_address text, credit_card text, city text,
    state text, extra text, PRIMARY KEY (event_id)
);
CREATE TABLE auction_history (
    LIKE envelope, id bigint, item_name text, description text, initial_bid bigint, reserve bigint,
    expires timestamptz, seller bigint, category bigint, extra text, PRIMARY KEY (event_id)
);
CREATE TABLE bid_history (
    LIKE envelope, auction bigint, bidder bigint, price bigint, channel text, url text, extra text,
    PRIMARY KEY (event_id)
);

CREATE TABLE q3 (id bigint PRIMARY KEY, seller bigint, name text, city text, state text);
CREATE TABLE q4 (category bigint PRIMARY KEY, auctions bigint, avg_price float8);
CREATE TABLE q5 (
    window_start timestamptz, auction bigint, num bigint, PRIMARY KEY (window_start, auction)
);
CREATE TABLE q7 (
    window_end timestamptz, bid_id bigint, auction bigint, bidder bigint, price bigint,
    PRIMARY KEY (window_end, bid_id)
);
CREATE TABLE q8 (id bigint, window_start timestamptz, name text, PRIMARY KEY (id, window_start));
CREATE TABLE q9 (
    id bigint PRIMARY KEY, item_name text, description text, initial_bid bigint, reserve bigint,
    opened timestamptz, expires timestamptz, seller bigint, category bigint,
    bidder bigint, price bigint, bid_time timestamptz
);
CREATE TABLE q11 (
    bidder bigint, window_start timestamptz, window_end timestamptz, bids bigint,
    PRIMARY KEY (bidder, window_start)
);
CREATE TABLE q15 (
    day text COLLATE "C", LIKE bands,
    total_bidders bigint, rank1_bidders bigint, rank2_bidders bigint, rank3_bidders bigint,
    total_auctions bigint, rank1_auctions bigint, rank2_auctions bigint, rank3_auctions bigint,
    PRIMARY KEY (day)
);
CREATE TABLE q16 (channel text COLLATE "C", minute text, LIKE q15, PRIMARY KEY (channel, day));
CREATE TABLE q17 (
    auction bigint, day text COLLATE "C", LIKE bands,
    min_price bigint, max_price bigint, avg_price float8, sum_price bigint,
    PRIMARY KEY (auction, day)
);
CREATE TABLE q18 (
    bidder bigint, auction bigint, price bigint, channel text, url text, extra text,
    event_time timestamptz, PRIMARY KEY (bidder, auction)
);
CREATE TABLE q19 (
    auction bigint, rank_number bigint, bidder bigint, price bigint, channel text, url text,
    extra text, bid_time timestamptz, PRIMARY KEY (auction, rank_number)
);
