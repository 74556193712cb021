-- What `lineage run` has found by watching. None of it is published.

-- How far it has followed the log. A replay moves the workers, and not this.
CREATE TABLE lineage.watching (
    pipeline text PRIMARY KEY,
    began timestamptz NOT NULL,  -- what came before is history
    offsets jsonb NOT NULL DEFAULT '{}'  -- by the topic's id and the partition
);

CREATE TABLE lineage.findings (
    id text PRIMARY KEY,
    pipeline text NOT NULL,
    tenant_id text NOT NULL,
    event text NOT NULL,
    rule text,
    flow text,
    outcome_id text NOT NULL,
    stands boolean NOT NULL,
    due timestamptz,  -- when it has settled; null once that is dealt with
    told integer NOT NULL  -- how many messages it has had: odd while the last one raised it
);
-- Hash indexes take ids of any length.
CREATE INDEX findings_flow ON lineage.findings USING hash (flow);
CREATE INDEX findings_outcome ON lineage.findings USING hash (outcome_id);
CREATE INDEX findings_due ON lineage.findings (pipeline, due) WHERE due IS NOT NULL;
CREATE INDEX findings_rule ON lineage.findings (pipeline, rule) WHERE stands AND rule IS NOT NULL;

-- A row goes when its receiver has accepted it.
CREATE TABLE lineage.outbox (
    place bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    pipeline text NOT NULL,
    webhook text NOT NULL,
    id text NOT NULL,
    finding text NOT NULL,
    tenant_id text NOT NULL,
    event text NOT NULL,
    flow text,
    outcome_id text NOT NULL,
    body text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    due timestamptz NOT NULL DEFAULT now(),
    attempts integer NOT NULL DEFAULT 0,
    last_error text
);
CREATE INDEX outbox_due ON lineage.outbox (pipeline, webhook, due, place);
CREATE INDEX outbox_finding ON lineage.outbox (finding);
