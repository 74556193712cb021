-- How long a tenant's outcomes and links are kept. Without a row here, nothing expires.
CREATE TABLE lineage.retention (
    tenant_id text PRIMARY KEY,
    expire_after interval,
    keep_at_least interval,
    expired_at timestamptz  -- when expiry last finished
);

CREATE TABLE lineage.holds (
    id text PRIMARY KEY,
    tenant_id text NOT NULL,
    flow text,  -- null holds the whole tenant
    reason text NOT NULL,
    placed_by text NOT NULL DEFAULT current_user,
    placed_at timestamptz NOT NULL DEFAULT now()
);
