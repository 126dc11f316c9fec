-- Twelve queries of Nexmark as one job, with the mini-batches of Flink's own Nexmark settings.
-- Each topic is read once. Reusing blocks by digest would give the windows a wall-clock watermark.
SET 'table.exec.mini-batch.enabled' = 'true';
SET 'table.exec.mini-batch.allow-latency' = '2 s';
SET 'table.exec.mini-batch.size' = '50000';
SET 'table.exec.deduplicate.mini-batch.compact-changes-enabled' = 'true';

CREATE TABLE person (
    event_id BIGINT, id BIGINT, name STRING, email_address STRING, credit_card STRING, city STRING,
    state STRING, extra STRING
) WITH ('topic' = '${NAMESPACE}.person') LIKE topic;

CREATE TABLE auction (
    event_id BIGINT, id BIGINT, item_name STRING, description STRING, initial_bid BIGINT,
    reserve BIGINT, expires TIMESTAMP_LTZ(3), seller BIGINT, category BIGINT, extra STRING
) WITH ('topic' = '${NAMESPACE}.auction') LIKE topic;

CREATE TABLE bid (
    event_id BIGINT, auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING,
    extra STRING
) WITH ('topic' = '${NAMESPACE}.bid') LIKE topic;

CREATE TABLE history (
    event_id BIGINT PRIMARY KEY NOT ENFORCED, event_time TIMESTAMP(3), received_at TIMESTAMP(3)
) LIKE postgres;

-- A row that changes several times between flushes is written once.
CREATE TABLE updated
WITH ('sink.buffer-flush.max-rows' = '50000', 'sink.buffer-flush.interval' = '1 s') LIKE postgres;

CREATE TABLE person_history (
    id BIGINT, name STRING, email_address STRING, credit_card STRING, city STRING, state STRING,
    extra STRING
) WITH ('table-name' = 'person_history') LIKE history;

CREATE TABLE auction_history (
    id BIGINT, item_name STRING, description STRING, initial_bid BIGINT, reserve BIGINT,
    expires TIMESTAMP(3), seller BIGINT, category BIGINT, extra STRING
) WITH ('table-name' = 'auction_history') LIKE history;

CREATE TABLE bid_history (
    auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, extra STRING
) WITH ('table-name' = 'bid_history') LIKE history;

CREATE TABLE q3 (
    id BIGINT PRIMARY KEY NOT ENFORCED, seller BIGINT, name STRING, city STRING, state STRING
) WITH ('table-name' = 'q3') LIKE postgres;

CREATE TABLE q4 (category BIGINT PRIMARY KEY NOT ENFORCED, auctions BIGINT, avg_price DOUBLE)
WITH ('table-name' = 'q4') LIKE updated;

CREATE TABLE q5 (
    window_start TIMESTAMP(3), auction BIGINT, num BIGINT,
    PRIMARY KEY (window_start, auction) NOT ENFORCED
) WITH ('table-name' = 'q5') LIKE postgres;

CREATE TABLE q7 (
    window_end TIMESTAMP(3), bid_id BIGINT, auction BIGINT, bidder BIGINT, price BIGINT,
    PRIMARY KEY (window_end, bid_id) NOT ENFORCED
) WITH ('table-name' = 'q7') LIKE postgres;

CREATE TABLE q8 (
    id BIGINT, window_start TIMESTAMP(3), name STRING, PRIMARY KEY (id, window_start) NOT ENFORCED
) WITH ('table-name' = 'q8') LIKE postgres;

CREATE TABLE q9 (
    id BIGINT PRIMARY KEY NOT ENFORCED, item_name STRING, description STRING, initial_bid BIGINT,
    reserve BIGINT, opened TIMESTAMP(3), expires TIMESTAMP(3), seller BIGINT, category BIGINT,
    bidder BIGINT, price BIGINT, bid_time TIMESTAMP(3)
) WITH ('table-name' = 'q9') LIKE updated;

CREATE TABLE q11 (
    bidder BIGINT, window_start TIMESTAMP(3), window_end TIMESTAMP(3), bids BIGINT,
    PRIMARY KEY (bidder, window_start) NOT ENFORCED
) WITH ('table-name' = 'q11') LIKE postgres;

CREATE TABLE bands (
    `day` STRING NOT NULL, total_bids BIGINT, rank1_bids BIGINT, rank2_bids BIGINT, rank3_bids BIGINT
) LIKE updated;

CREATE TABLE reach (
    total_bidders BIGINT, rank1_bidders BIGINT, rank2_bidders BIGINT, rank3_bidders BIGINT,
    total_auctions BIGINT, rank1_auctions BIGINT, rank2_auctions BIGINT, rank3_auctions BIGINT
) LIKE bands;

CREATE TABLE q15 (PRIMARY KEY (`day`) NOT ENFORCED) WITH ('table-name' = 'q15') LIKE reach;

CREATE TABLE q16 (channel STRING, `minute` STRING, PRIMARY KEY (channel, `day`) NOT ENFORCED)
WITH ('table-name' = 'q16') LIKE reach;

CREATE TABLE q17 (
    auction BIGINT, min_price BIGINT, max_price BIGINT, avg_price DOUBLE, sum_price BIGINT,
    PRIMARY KEY (auction, `day`) NOT ENFORCED
) WITH ('table-name' = 'q17') LIKE bands;

CREATE TABLE q18 (
    bidder BIGINT, auction BIGINT, price BIGINT, channel STRING, url STRING, extra STRING,
    event_time TIMESTAMP(3), PRIMARY KEY (bidder, auction) NOT ENFORCED
) WITH ('table-name' = 'q18') LIKE updated;

CREATE TABLE q19 (
    auction BIGINT, rank_number BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING,
    extra STRING, bid_time TIMESTAMP(3), PRIMARY KEY (auction, rank_number) NOT ENFORCED
) WITH ('table-name' = 'q19') LIKE updated;

CREATE VIEW bids AS
SELECT event_id, auction, bidder, price, channel, url, extra,
    CAST(event_time AS TIMESTAMP(3)) AS bid_time
FROM bid;

CREATE VIEW banded AS
SELECT auction, bidder, price, channel, bid_time, DATE_FORMAT(bid_time, 'yyyy-MM-dd') AS `day`,
    price < 10000 AS r1, price BETWEEN 10000 AND 999999 AS r2, price >= 1000000 AS r3
FROM bids;

CREATE VIEW winners AS
SELECT id, item_name, description, initial_bid, reserve, opened, expires, seller, category,
    bidder, price, bid_time
FROM (
    SELECT a.*, bidder, price, bid_time,
        ROW_NUMBER() OVER (PARTITION BY id ORDER BY price DESC, event_id) AS nth
    FROM (
        SELECT id, item_name, description, initial_bid, reserve, seller, category,
            CAST(event_time AS TIMESTAMP(3)) AS opened, CAST(expires AS TIMESTAMP(3)) AS expires
        FROM auction
    ) AS a JOIN bids ON id = auction AND bid_time BETWEEN opened AND expires
)
WHERE nth = 1;

CREATE VIEW bids_10s AS
SELECT window_start, window_end, window_time, auction, COUNT(*) AS num
FROM HOP(TABLE bid, DESCRIPTOR(event_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND)
GROUP BY window_start, window_end, window_time, auction;

EXECUTE STATEMENT SET BEGIN
    ${HISTORY} INSERT INTO person_history SELECT event_id, event_time, received_at,
    ${HISTORY}     id, name, email_address, credit_card, city, state, extra FROM person;
    ${HISTORY} INSERT INTO auction_history SELECT event_id, event_time, received_at, id, item_name,
    ${HISTORY}     description, initial_bid, reserve, expires, seller, category, extra FROM auction;
    ${HISTORY} INSERT INTO bid_history SELECT event_id, event_time, received_at,
    ${HISTORY}     auction, bidder, price, channel, url, extra FROM bid;
    INSERT INTO q3
        SELECT a.id, seller, name, city, state FROM auction AS a JOIN person AS p ON seller = p.id
        WHERE category = 10 AND state IN ('OR', 'ID', 'CA');
    INSERT INTO q4
        SELECT category, COUNT(*), AVG(CAST(price AS DOUBLE)) FROM winners GROUP BY category;
    INSERT INTO q5
        SELECT c.window_start, auction, num FROM bids_10s AS c JOIN (
            SELECT window_start, window_end, MAX(num) AS most FROM bids_10s
            GROUP BY window_start, window_end
        ) AS m ON c.window_start = m.window_start AND c.window_end = m.window_end AND num = most;
    INSERT INTO q7
        SELECT window_end, event_id, auction, bidder, price FROM bid JOIN (
            SELECT window_end, window_time, MAX(price) AS top
            FROM TUMBLE(TABLE bid, DESCRIPTOR(event_time), INTERVAL '10' SECOND)
            GROUP BY window_start, window_end, window_time
        ) ON price = top AND event_time
            BETWEEN window_time - INTERVAL '9.999' SECOND AND window_time + INTERVAL '0.001' SECOND;
    INSERT INTO q8
        SELECT id, p.window_start, name FROM (
            SELECT id, name, window_start, window_end
            FROM TUMBLE(TABLE person, DESCRIPTOR(event_time), INTERVAL '10' SECOND)
            GROUP BY id, name, window_start, window_end
        ) AS p JOIN (
            SELECT seller, window_start, window_end
            FROM TUMBLE(TABLE auction, DESCRIPTOR(event_time), INTERVAL '10' SECOND)
            GROUP BY seller, window_start, window_end
        ) AS a ON id = seller AND p.window_start = a.window_start AND p.window_end = a.window_end;
    INSERT INTO q9 SELECT * FROM winners;
    INSERT INTO q11
        SELECT bidder, window_start, window_end, COUNT(*)
        FROM SESSION(TABLE bid PARTITION BY bidder, DESCRIPTOR(event_time), INTERVAL '10' SECOND)
        GROUP BY bidder, window_start, window_end;
    INSERT INTO q15
        SELECT `day`, COUNT(*),
            COUNT(*) FILTER (WHERE r1), COUNT(*) FILTER (WHERE r2), COUNT(*) FILTER (WHERE r3),
            COUNT(DISTINCT bidder), COUNT(DISTINCT bidder) FILTER (WHERE r1),
            COUNT(DISTINCT bidder) FILTER (WHERE r2), COUNT(DISTINCT bidder) FILTER (WHERE r3),
            COUNT(DISTINCT auction), COUNT(DISTINCT auction) FILTER (WHERE r1),
            COUNT(DISTINCT auction) FILTER (WHERE r2), COUNT(DISTINCT auction) FILTER (WHERE r3)
        FROM banded GROUP BY `day`;
    INSERT INTO q16
        SELECT `day`, COUNT(*),
            COUNT(*) FILTER (WHERE r1), COUNT(*) FILTER (WHERE r2), COUNT(*) FILTER (WHERE r3),
            COUNT(DISTINCT bidder), COUNT(DISTINCT bidder) FILTER (WHERE r1),
            COUNT(DISTINCT bidder) FILTER (WHERE r2), COUNT(DISTINCT bidder) FILTER (WHERE r3),
            COUNT(DISTINCT auction), COUNT(DISTINCT auction) FILTER (WHERE r1),
            COUNT(DISTINCT auction) FILTER (WHERE r2), COUNT(DISTINCT auction) FILTER (WHERE r3),
            channel, MAX(DATE_FORMAT(bid_time, 'HH:mm'))
        FROM banded GROUP BY channel, `day`;
    INSERT INTO q17
        SELECT `day`, COUNT(*),
            COUNT(*) FILTER (WHERE r1), COUNT(*) FILTER (WHERE r2), COUNT(*) FILTER (WHERE r3),
            auction, MIN(price), MAX(price), AVG(CAST(price AS DOUBLE)), SUM(price)
        FROM banded GROUP BY auction, `day`;
    INSERT INTO q18
        SELECT bidder, auction, price, channel, url, extra, event_time FROM (
            SELECT bidder, auction, price, channel, url, extra, event_time,
                ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY event_time DESC) AS nth
            FROM bid
        )
        WHERE nth = 1;
    INSERT INTO q19
        SELECT auction, nth, bidder, price, channel, url, extra, bid_time FROM (
            SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, event_id) AS nth
            FROM bids
        )
        WHERE nth <= 10;
END
