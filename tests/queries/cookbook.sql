-- What each table of the cookbook should hold, from the distinct events in `given`.

CREATE TEMP VIEW all_bookings AS SELECT e.* FROM given, jsonb_to_recordset(events->'bookings') AS e (
    event_time timestamptz, booking_id bigint, kind text, hotel text, country text, check_in date,
    nights int);
CREATE TEMP VIEW all_orders AS SELECT e.* FROM given, jsonb_to_recordset(events->'orders') AS e (
    event_time timestamptz, order_id bigint, region text, items jsonb);
CREATE TEMP VIEW all_payments AS SELECT e.* FROM given, jsonb_to_recordset(events->'payments') AS e (
    event_time timestamptz, order_ref bigint, kind text, amount numeric);
CREATE TEMP VIEW all_shipments AS SELECT e.* FROM given, jsonb_to_recordset(events->'shipments') AS e (
    event_time timestamptz, order_id bigint);
CREATE TEMP VIEW all_usage AS SELECT e.*, date_trunc('month', used_at)::date AS month
FROM given, jsonb_to_recordset(events->'usage') AS e (
    event_time timestamptz, received_at timestamptz, tenant text, reading_id bigint, "user" text,
    units bigint, used_at timestamptz);
CREATE TEMP VIEW all_movements AS SELECT e.* FROM given, jsonb_to_recordset(events->'movements') AS e (
    event_time timestamptz, tenant text, amount numeric);
CREATE TEMP VIEW all_clicks AS SELECT e.* FROM given, jsonb_to_recordset(events->'clicks') AS e (
    event_time timestamptz, user_id bigint, page text COLLATE "C", load_ms bigint);
CREATE TEMP VIEW all_edits AS SELECT e.* FROM given, jsonb_to_recordset(events->'profile_edits') AS e (
    user_id bigint, version bigint, email text);

CREATE TEMP TABLE booked AS
SELECT h.*, c.event_time AS cancelled_at, CASE
    WHEN c.event_time <= deadline OR p.event_time <= deadline AND c.event_time IS NOT NULL THEN 'cancelled'
    WHEN p.event_time <= deadline THEN 'confirmed'
    WHEN deadline < (SELECT through FROM given) THEN 'expired'
    ELSE 'held'
END AS status
FROM (SELECT *, event_time + interval '15 minutes' AS deadline FROM all_bookings WHERE kind = 'held') AS h
LEFT JOIN all_bookings AS p ON (p.booking_id, p.kind) = (h.booking_id, 'paid') AND p.event_time > h.event_time
LEFT JOIN all_bookings AS c ON (c.booking_id, c.kind) = (h.booking_id, 'cancelled') AND c.event_time > h.event_time;

CREATE TEMP TABLE corrected AS
SELECT DISTINCT ON (reading_id) * FROM all_usage ORDER BY reading_id, event_time DESC;
CREATE TEMP TABLE closed AS
SELECT DISTINCT ON (reading_id) reading_id, units AS billed FROM all_usage
WHERE received_at < month + interval '1 month' + interval '3 days'
ORDER BY reading_id, event_time DESC;

CREATE TEMP TABLE reached AS
SELECT v.user_id, CASE
    WHEN count(b.*) > 0 THEN 'bought' WHEN count(a.*) > 0 THEN 'added' ELSE 'viewed'
END AS status
FROM all_clicks AS v
LEFT JOIN all_clicks AS a ON (a.user_id, a.page) = (v.user_id, '/cart') AND a.event_time > v.event_time
LEFT JOIN all_clicks AS b ON (b.user_id, b.page) = (v.user_id, '/thanks') AND b.event_time > a.event_time
WHERE v.page = '/product'
GROUP BY 1;

-- table: bookings
SELECT booking_id, status, hotel, check_in, nights FROM booked;

-- table: occupancy
SELECT hotel, night::date, count(*) AS rooms
FROM booked, generate_series(check_in, check_in + nights - 1, interval '1 day') AS night
WHERE status = 'confirmed' GROUP BY 1, 2;

-- table: booking_facts
SELECT booking_id, status, event_time AS booked_at, check_in - event_time::date AS lead_days FROM booked;

-- table: cancellations
SELECT (check_in - event_time::date) / 7 AS lead_weeks, date_trunc('month', event_time) AS window_start,
    count(*) FILTER (WHERE status = 'cancelled') / count(*)::numeric AS rate
FROM booked GROUP BY 1, 2;

-- table: time_to_cancel
SELECT hotel,
    extract(epoch FROM percentile_disc(0.5) WITHIN GROUP (ORDER BY cancelled_at - event_time)) AS median_seconds
FROM booked WHERE status = 'cancelled' GROUP BY 1;

-- table: countries
SELECT date_trunc('day', event_time) AS window_start, count(DISTINCT country) AS countries
FROM all_bookings GROUP BY 1;

-- table: order_facts
SELECT order_id, region, o.event_time AS placed_at, shipped.event_time AS shipped_at,
    coalesce(sum(amount) FILTER (WHERE kind = 'charge'), 0) AS paid,
    coalesce(sum(amount) FILTER (WHERE kind = 'refund'), 0) AS refunded
FROM all_orders AS o LEFT JOIN all_shipments AS shipped USING (order_id)
LEFT JOIN all_payments ON order_ref = order_id
GROUP BY 1, 2, 3, 4;

-- table: category_sales
SELECT item->>'category' AS category, date_trunc('day', event_time, 'Europe/Paris') AS window_start,
    sum((item->>'qty')::int * (item->>'price')::numeric) AS revenue
FROM all_orders, jsonb_array_elements(items) AS item GROUP BY 1, 2;

-- table: net_sales
SELECT region, date_trunc('day', o.event_time) AS window_start,
    coalesce(sum(CASE kind WHEN 'refund' THEN -amount ELSE amount END), 0) AS net
FROM all_orders AS o LEFT JOIN all_payments ON order_ref = order_id GROUP BY 1, 2;

-- table: deliveries
SELECT order_id, CASE
    WHEN event_time IS NOT NULL THEN 'shipped'
    WHEN paid_at + interval '48 hours' < (SELECT through FROM given) THEN 'overdue'
    ELSE 'waiting'
END AS stage
FROM all_shipments FULL JOIN (
    SELECT order_ref AS order_id, min(event_time) AS paid_at FROM all_payments WHERE kind = 'charge' GROUP BY 1
) AS paid USING (order_id);

-- table: readings
SELECT reading_id, tenant, "user", units, used_at, month FROM corrected;

-- table: last_usage
SELECT DISTINCT ON (tenant, month) tenant, month, units FROM all_usage ORDER BY 1, 2, event_time DESC;

-- table: monthly_usage
SELECT tenant, month, sum(units) AS units, max(units) AS peak, count(DISTINCT "user") AS users
FROM corrected GROUP BY 1, 2;

-- table: billing
SELECT reading_id, units, coalesce(billed, 0) AS billed FROM corrected LEFT JOIN closed USING (reading_id);

-- table: invoices
SELECT tenant, month, coalesce(sum(billed), 0) AS billed, sum(units) - coalesce(sum(billed), 0) AS adjustment
FROM corrected LEFT JOIN closed USING (reading_id) GROUP BY 1, 2;

-- table: wallets
WITH RECURSIVE numbered AS (
    SELECT *, row_number() OVER (PARTITION BY tenant ORDER BY event_time) AS n FROM all_movements
), running (tenant, n, balance) AS (
    SELECT DISTINCT tenant, 0::bigint, 0::numeric FROM all_movements
    UNION ALL
    SELECT m.tenant, m.n, CASE WHEN balance + amount < 0 THEN balance ELSE balance + amount END
    FROM running JOIN numbered AS m ON (m.tenant, m.n) = (running.tenant, running.n + 1)
)
SELECT DISTINCT ON (tenant) tenant, balance FROM running ORDER BY tenant, n DESC;

-- table: daily_users
SELECT date_trunc('day', event_time) AS window_start, count(DISTINCT user_id) AS users
FROM all_clicks GROUP BY 1;

-- table: sessions
SELECT user_id, min(event_time) AS window_start, max(event_time) + interval '30 minutes' AS window_end,
    count(*) AS clicks
FROM (
    SELECT *, count(*) FILTER (WHERE gap >= '30 minutes') OVER (PARTITION BY user_id ORDER BY event_time) AS number
    FROM (
        SELECT *, event_time - lag(event_time) OVER (PARTITION BY user_id ORDER BY event_time) AS gap FROM all_clicks
    ) AS gaps
) AS numbered
GROUP BY user_id, number;

-- table: page_speed
SELECT page, percentile_disc(0.95) WITHIN GROUP (ORDER BY load_ms) AS p95 FROM all_clicks GROUP BY 1;

-- table: page_minutes
SELECT page, date_trunc('minute', event_time) AS window_start, count(*) AS views FROM all_clicks GROUP BY 1, 2;

-- table: funnel
TABLE reached;

-- table: funnel_steps
SELECT status, count(*) AS users FROM reached GROUP BY 1;

-- table: top_pages
SELECT page, count(*) AS views FROM all_clicks WHERE event_time > now() - interval '1 hour'
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;

-- table: profiles
SELECT user_id, version, email FROM all_edits
WHERE (user_id, version) IN (SELECT user_id, max(version) FROM all_edits GROUP BY 1);
