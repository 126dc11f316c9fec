-- name: roll_up
WITH _drained AS (DELETE FROM {deltas} RETURNING *),
_merged AS ({add_drained} RETURNING stored.ctid, stored._size)
SELECT array_agg(ctid) FILTER (WHERE _size = 0)::text FROM _merged;

-- name: delete_places
DELETE FROM {relation} WHERE ctid = ANY($1::tid[]);

-- name: refill_summary
-- One statement, so one snapshot: the deltas that go are those of the rows that are counted.
WITH _drained AS (DELETE FROM {deltas})
INSERT INTO {summary} ({columns}) SELECT * FROM ({totals}) AS totals WHERE _size <> 0;

-- name: keep_by_trigger
CREATE OR REPLACE FUNCTION {function}() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS {body};
CREATE OR REPLACE TRIGGER {function} AFTER INSERT ON {history}
REFERENCING NEW TABLE AS _inserted FOR EACH STATEMENT EXECUTE FUNCTION {function}();

-- name: trigger_body
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtextextended({lock}, 0));
    {add_inserted};
    RETURN NULL;
END;
