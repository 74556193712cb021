-- Each tenant's log of every version of its outcomes and links. None of it is published.

-- Whether it is kept, and how far the stream has been sealed.
CREATE TABLE lineage.history (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id uuid NOT NULL DEFAULT gen_random_uuid(),  -- in the origin of every checkpoint
    is_on boolean NOT NULL,
    since timestamptz NOT NULL DEFAULT clock_timestamp(),  -- earlier changes are left to a survey
    pipeline text,  -- whose topic is followed, if the database has several
    slot text,
    offsets jsonb NOT NULL DEFAULT '{}',
    marks jsonb NOT NULL DEFAULT '{}',  -- each partition's last stamp
    survey text DEFAULT 'begun',  -- why the rows have to be compared with the logs, if they have
    asked boolean NOT NULL DEFAULT false,  -- a command wants a survey
    sealed_through timestamptz,
    steps bigint NOT NULL DEFAULT 0  -- shows those who wait that it gets on
);
INSERT INTO lineage.history (is_on) SELECT count(*) = 2 FROM lineage.captured_tables
WHERE name IN ('outcomes', 'agent_lineage_links') AND table_schema = 'lineage';
-- Every answer asks, and roles that exist were granted nothing.
GRANT SELECT ON lineage.history TO PUBLIC;

CREATE TABLE lineage.history_logs (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant_sha256 bytea NOT NULL UNIQUE,
    tenant_id text,  -- null once the tenant is erased
    restart text,  -- ends the origin
    size bigint NOT NULL DEFAULT 0,
    peaks bytea NOT NULL DEFAULT '',  -- the roots of the tree's whole subtrees, largest first
    sent_at timestamptz  -- of its last checkpoint, to webhooks
);

-- An erasure leaves only the first three columns.
CREATE TABLE lineage.history_leaves (
    position bigint NOT NULL,
    log integer NOT NULL,
    hash bytea NOT NULL,
    row_key bytea,  -- the same for all versions of a row, and null for a note
    salt bytea,
    erasable bytea,  -- the salt of a payload, or the salt and the words of a note
    lsn bigint,
    entry text,
    PRIMARY KEY (log, position)
);
CREATE INDEX history_leaves_row ON lineage.history_leaves (row_key) WHERE row_key IS NOT NULL;
CREATE INDEX history_leaves_words ON lineage.history_leaves (log)
WHERE row_key IS NULL AND erasable IS NOT NULL;

-- What answers show. `history verify` does not rely on it, and judges the leaves anew.
CREATE TABLE lineage.history_amendments (
    position bigint NOT NULL,
    log integer NOT NULL,
    about bigint[] NOT NULL,  -- hashes of the flows and outcomes that it concerns
    flow text,
    dated timestamptz,  -- the row's created_at, as it was
    acknowledged boolean NOT NULL DEFAULT false,
    body text NOT NULL,
    PRIMARY KEY (log, position)
);
CREATE INDEX history_amendments_about ON lineage.history_amendments USING gin (about);

-- Keeps erased rows out of the log, for as long as the stream may still bring them.
CREATE TABLE lineage.history_tombstones (
    row_key bytea PRIMARY KEY,
    lsn bigint NOT NULL,
    erased_at timestamptz NOT NULL
);
