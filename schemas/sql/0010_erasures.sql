-- When rows were last erased. Workers take nothing from an older record that Postgres no longer
-- has. Only the time is kept, since even a hash of a name or an id can be guessed.
CREATE TABLE lineage.erasures (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    erased_at timestamptz NOT NULL
);

-- Call this after the deletes, in their transaction. The worst that it can do is slow a replay.
CREATE FUNCTION lineage.note_erasure() RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO lineage.erasures AS noted (erased_at) VALUES (clock_timestamp())
    ON CONFLICT (only_row) DO UPDATE SET erased_at = greatest(noted.erased_at, excluded.erased_at)
$$;

-- Whoever may use the schema needs both, and roles that exist were granted neither.
GRANT SELECT ON lineage.erasures TO PUBLIC;
GRANT EXECUTE ON FUNCTION lineage.note_erasure TO PUBLIC;

-- `forget` and memory may have erased rows before there was this table.
INSERT INTO lineage.erasures (erased_at) SELECT clock_timestamp()
WHERE EXISTS (SELECT FROM lineage.dismissals WHERE letter_id LIKE 'gone:%')
    OR EXISTS (SELECT FROM lineage.marks) AND to_regclass('lineage.memory_users') IS NOT NULL;
