-- name: read_timeout
SET LOCAL statement_timeout = {ms};

-- name: page
-- A row that starts beyond the page's bytes is not spelled out. The length of text is known
-- without fetching it.
SELECT CASE WHEN sum({size}) OVER (ROWS UNBOUNDED PRECEDING) - ({size}) < {most_bytes} THEN {json} END,
    json_build_array({position})::text
FROM ({rows}) AS _rows;

-- name: sorted_rows
(SELECT * FROM {source} AS _source WHERE {tests} {order} LIMIT {limit} OFFSET {skip});
