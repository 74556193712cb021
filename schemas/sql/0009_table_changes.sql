-- Postgres streams no event for the rows that DDL changes. So each stamp compares the tables'
-- shapes with those that the stamp before it saw, which partition 0's mark keeps.
ALTER TABLE lineage.marks ADD COLUMN watched jsonb;

-- Takes a table's schema, table, columns and last known facts. Gives the same with the facts as
-- they are now, and whether rows may have changed in between. Only a new, empty partition cannot.
CREATE FUNCTION lineage.shape(jsonb, OUT shape jsonb, OUT changed boolean)
LANGUAGE sql AS $shape$
WITH RECURSIVE root AS (
    SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = ($1 ->> 'schema')::name AND c.relname = ($1 ->> 'table')::name
), parts (oid, attached) AS (
    SELECT oid, '' FROM root
    UNION ALL SELECT inhrelid, i.xmin::text FROM parts JOIN pg_inherits i ON inhparent = parts.oid
), columns AS (
    SELECT attname, attnum, atttypid FROM pg_attribute
    WHERE attrelid = (SELECT oid FROM root) AND $1 -> 'columns' ? attname::text
), facts (fact, part) AS (
    SELECT concat_ws(' ', 'file', oid, attached,
        (SELECT relfilenode FROM pg_class c WHERE c.oid = parts.oid)), oid FROM parts
    UNION ALL SELECT concat_ws(' ', 'column', attnum, atttypid, attname, (
        SELECT md5(string_agg(e.oid || ' ' || e.xmin, ' ' ORDER BY e.oid))
        FROM pg_type t JOIN pg_enum e ON e.enumtypid IN (t.oid, t.typbasetype)
        WHERE t.oid = atttypid)), NULL FROM columns
    UNION ALL SELECT concat_ws(' ', 'published', oid), NULL FROM pg_publication_rel
    WHERE prrelid = (SELECT oid FROM root)
), seen (facts) AS (
    SELECT coalesce(jsonb_agg(fact ORDER BY fact), '[]') FROM facts
)
SELECT $1 || jsonb_build_object('facts', seen.facts), CASE
    WHEN NOT $1 ? 'facts' OR $1 -> 'facts' = seen.facts THEN false
    WHEN NOT $1 -> 'facts' <@ seen.facts THEN true
    ELSE EXISTS (SELECT FROM facts WHERE CASE WHEN $1 -> 'facts' ? fact THEN false
        -- Asking for the size would wait for that lock.
        WHEN part IN (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock') THEN true
        ELSE pg_relation_size(part) IS DISTINCT FROM 0 END) END
FROM seen
$shape$;
GRANT EXECUTE ON FUNCTION lineage.shape TO PUBLIC;

-- Call this in a transaction of its own. A stamp never goes back, even if the clock does.
CREATE OR REPLACE FUNCTION lineage.stamp(pipeline_name text, repair_request text DEFAULT NULL)
RETURNS timestamptz LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    tick CONSTANT interval := '1 microsecond';
    tables jsonb;
    one record;
    latest timestamptz;
    moment timestamptz;
BEGIN
    SELECT watched, stamped_at INTO tables, latest FROM lineage.marks
    WHERE pipeline = pipeline_name AND partition = 0 FOR UPDATE;
    -- The clock comes first, so that the shapes show all DDL that was committed before it.
    moment := clock_timestamp();
    FOR one IN SELECT key, seen.* FROM jsonb_each(tables), lineage.shape(value) seen LOOP
        tables := jsonb_set(tables, ARRAY[one.key], one.shape);
        CONTINUE WHEN NOT one.changed;
        -- A mark holds one repair. This one claims no more than the last did.
        latest := latest + tick;
        UPDATE lineage.marks SET stamped_at = latest, repair = jsonb_build_object(
            'reason', 'the table was altered', 'table', one.key, 'guarded', true)::text
        WHERE pipeline = pipeline_name;
    END LOOP;
    moment := greatest(moment, latest + tick);
    UPDATE lineage.marks SET stamped_at = moment, repair = repair_request,
        watched = CASE WHEN partition = 0 THEN tables END
    WHERE pipeline = pipeline_name;
    RETURN CASE WHEN FOUND THEN moment END;
END
$$;

-- The WAL gives a row's values by position, after a description of the table as it was then.
-- Debezium mixes that with the catalog as it is now, and replaces it whenever it meets a new enum
-- label. Values then slip into other columns, or are parsed as another type. Its driver finds a
-- table's columns with LIKE, so the connector's sessions get a LIKE that finds none while the slot
-- that they name is being streamed. A snapshot sees the catalog, and so does any other session.
CREATE FUNCTION lineage.like_unless_streaming(name, text) RETURNS boolean LANGUAGE sql AS $$
SELECT CASE WHEN $1 OPERATOR(pg_catalog.~~) $2 THEN NOT EXISTS (
    SELECT FROM pg_catalog.pg_replication_slots
    WHERE active AND slot_name = pg_catalog.current_setting('lineage.slot', true)
) ELSE false END
$$;
GRANT EXECUTE ON FUNCTION lineage.like_unless_streaming TO PUBLIC;
CREATE OPERATOR lineage.~~ (
    LEFTARG = name, RIGHTARG = text, FUNCTION = lineage.like_unless_streaming);
