-- Makes a statement fail as it does on any other bad value.
CREATE FUNCTION _refuse(reason text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RAISE data_exception USING MESSAGE = reason;
END
$$;

-- Gives back each of `lot`, with the reason if the query `trial` fails on it. `trial` takes an
-- array of them as $1. Only a lot that fails is tried again, in smaller parts.
CREATE FUNCTION _attempt(trial text, lot jsonb[]) RETURNS TABLE (given jsonb, reason text)
LANGUAGE plpgsql ROWS 256 AS $$
DECLARE
    failure text;
    step integer := ceil(cardinality(lot) / 4.0);
BEGIN
    BEGIN
        EXECUTE trial USING lot;
    EXCEPTION WHEN cardinality_violation OR data_exception THEN
        failure := left(SQLERRM, 500);
    END;
    IF failure IS NULL OR cardinality(lot) = 1 THEN
        RETURN QUERY SELECT unnest(lot), failure;
    ELSE
        FOR place IN 1..cardinality(lot) BY step LOOP
            RETURN QUERY SELECT * FROM _attempt(trial, lot[place:place + step - 1]);
        END LOOP;
    END IF;
END
$$;
