-- A statement that takes no schema finds a temporary relation where the search path does.

-- name: relation_kind
SELECT CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END
FROM pg_class WHERE relname = $1 AND relnamespace = to_regnamespace(quote_ident($2))
UNION ALL
SELECT 'FUNCTION' FROM pg_proc
WHERE proname = $1 AND pronamespace = to_regnamespace(quote_ident($2)) AND prorettype = 'trigger'::regtype;

-- name: relation_columns
SELECT attname, CASE atttypid WHEN 'timestamptz'::regtype THEN 'timestamptz' ELSE format_type(atttypid, -1) END
FROM pg_attribute
WHERE attrelid = to_regclass(format('%I.%I', $2::text, $1::text)) AND attnum > 0 AND NOT attisdropped
ORDER BY attnum;

-- name: column_types
SELECT format_type(atttypid, atttypmod) || coalesce(' COLLATE ' || nullif(attcollation, 0)::regcollation, ''), attname
FROM pg_attribute
WHERE attrelid = to_regclass(quote_ident($1)) AND attnum > 0
ORDER BY attnum;

-- name: type_names
SELECT CASE type WHEN 'timestamptz'::regtype THEN 'timestamptz' ELSE format_type(type, -1) END
FROM unnest($1::oid[]) WITH ORDINALITY AS given (type, place)
ORDER BY place;

-- name: relation_grants
SELECT format(
    'GRANT %s ON %I TO %s %s', privilege_type, relname,
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
    CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END
)
FROM pg_class, aclexplode(relacl)
WHERE oid = to_regclass(format('%I.%I', $2::text, $1::text)) AND grantee <> relowner;

-- name: index_names
SELECT relname FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
WHERE indrelid = to_regclass(quote_ident($1));

-- name: index_columns
SELECT ARRAY(
    SELECT coalesce(attname, '')::text FROM unnest(indkey) WITH ORDINALITY AS part (number, place)
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, number)
    ORDER BY place
)
FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
WHERE indrelid = to_regclass(quote_ident($1)) AND relname = $2;
