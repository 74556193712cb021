-- What data flow is derived from. None of it is published, so it reaches neither Kafka nor Neo4j.

-- Half of each tenant's key for fingerprints.
CREATE TABLE lineage.fingerprint_keys (
    tenant_id text PRIMARY KEY,
    key bytea NOT NULL
);

-- The other half is no row, so that even someone's publication of all tables cannot carry it.
DO $$ BEGIN
    EXECUTE format(
        'CREATE FUNCTION lineage.fingerprint_salt() RETURNS bytea LANGUAGE sql STABLE RETURN %L::bytea',
        uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));
END $$;
GRANT EXECUTE ON FUNCTION lineage.fingerprint_salt TO PUBLIC;

CREATE TABLE lineage.traces (
    tenant_id text,
    flow text,
    identifiers bigint[] NOT NULL,  -- the fingerprints of those in its prompts, arguments and results
    clues bytea NOT NULL,  -- JSON: the format's number, each span's clue, the derived links' ids
    PRIMARY KEY (tenant_id, flow)
);
CREATE INDEX traces_identifiers ON lineage.traces USING gin (identifiers);

CREATE TABLE lineage.trace_sessions (
    tenant_id text,
    flow text,
    session bigint,  -- its fingerprint
    began bigint NOT NULL,  -- microseconds since 1970
    PRIMARY KEY (tenant_id, flow, session),
    FOREIGN KEY (tenant_id, flow) REFERENCES lineage.traces ON DELETE CASCADE
);
CREATE INDEX trace_sessions_order ON lineage.trace_sessions (tenant_id, session, began);
