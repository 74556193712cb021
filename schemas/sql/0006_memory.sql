-- The memory tier. Only `lineage setup --memory` applies this.
-- Every reference holds the tenant, so no row can point at another tenant's.
CREATE DOMAIN lineage.memory_name AS text CHECK (length(VALUE) BETWEEN 1 AND 256);
CREATE DOMAIN lineage.memory_text AS text CHECK (length(VALUE) <= 100000);
CREATE DOMAIN lineage.memory_json AS jsonb CHECK (
    length(VALUE::text) <= 1048576
    AND NOT VALUE @? 'strict $.**{64} ? (@.type() == "object" || @.type() == "array")');
CREATE DOMAIN lineage.memory_confidence AS double precision CHECK (VALUE BETWEEN 0 AND 1);
-- Little-endian 32-bit floats in base64, which Debezium and Postgres cannot spell differently.
CREATE DOMAIN lineage.memory_vector AS text
    CHECK (VALUE !~ '[^A-Za-z0-9+/=]' AND length(VALUE) BETWEEN 8 AND 21848);

CREATE TABLE lineage.memory_settings (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    dimensions integer NOT NULL CHECK (dimensions BETWEEN 1 AND 4096)
);

-- Listeners of the bridge report here, so that `lineage check` sees them from anywhere.
CREATE TABLE lineage.memory_bridges (
    id uuid PRIMARY KEY,
    tenant_id text NOT NULL,
    address text NOT NULL,
    seen_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE lineage.memory_users (
    tenant_id lineage.memory_name,
    user_id lineage.memory_name,
    attributes lineage.memory_json,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, user_id)
);

CREATE TABLE lineage.memory_conversations (
    tenant_id lineage.memory_name,
    id uuid UNIQUE DEFAULT gen_random_uuid(),
    session_id lineage.memory_name NOT NULL,
    user_id lineage.memory_name,
    title lineage.memory_text,
    archived_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, id),
    UNIQUE (tenant_id, session_id),
    FOREIGN KEY (tenant_id, user_id) REFERENCES lineage.memory_users ON DELETE CASCADE
);
CREATE INDEX ON lineage.memory_conversations (tenant_id, user_id);

-- Here and below, `request` is a hash of the call that made the row. It tells a retry.
CREATE TABLE lineage.memory_messages (
    tenant_id lineage.memory_name,
    id uuid UNIQUE DEFAULT gen_random_uuid(),
    conversation_id uuid NOT NULL,
    previous_id uuid,
    role text NOT NULL CHECK (role IN ('user', 'assistant', 'system', 'tool')),
    content lineage.memory_text NOT NULL,
    metadata lineage.memory_json,
    embedding lineage.memory_vector,
    request bytea,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, id),
    UNIQUE (conversation_id, created_at),
    UNIQUE NULLS NOT DISTINCT (previous_id, conversation_id),
    FOREIGN KEY (tenant_id, conversation_id)
        REFERENCES lineage.memory_conversations ON DELETE CASCADE,
    FOREIGN KEY (tenant_id, previous_id) REFERENCES lineage.memory_messages
        DEFERRABLE INITIALLY DEFERRED
);

-- user_id is set while only that user has asserted the row, which then goes with them.
CREATE TABLE lineage.memory_entities (
    tenant_id lineage.memory_name,
    id uuid UNIQUE DEFAULT gen_random_uuid(),
    type lineage.memory_name NOT NULL,
    subtype lineage.memory_name,
    name lineage.memory_name NOT NULL,
    folded_name text NOT NULL,
    entity_ref lineage.memory_name,
    description lineage.memory_text,
    aliases text[] CHECK (cardinality(aliases) <= 20),
    attributes lineage.memory_json,
    confidence lineage.memory_confidence NOT NULL DEFAULT 1,
    latitude double precision CHECK (latitude BETWEEN -90 AND 90),
    longitude double precision CHECK (longitude BETWEEN -180 AND 180),
    embedding lineage.memory_vector,
    user_id lineage.memory_name,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, id),
    UNIQUE (tenant_id, type, entity_ref),
    FOREIGN KEY (tenant_id, user_id) REFERENCES lineage.memory_users ON DELETE CASCADE
);
CREATE INDEX ON lineage.memory_entities USING hash (folded_name);
CREATE INDEX ON lineage.memory_entities (tenant_id, user_id);

CREATE TABLE lineage.memory_relations (
    tenant_id lineage.memory_name,
    id uuid DEFAULT gen_random_uuid(),
    source_id uuid NOT NULL,
    target_id uuid NOT NULL,
    type lineage.memory_name NOT NULL,
    description lineage.memory_text,
    confidence lineage.memory_confidence NOT NULL DEFAULT 1,
    valid_from timestamptz,
    valid_until timestamptz,
    user_id lineage.memory_name,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, id),
    UNIQUE (source_id, target_id, type),
    CONSTRAINT valid_until_is_after_valid_from CHECK (valid_from <= valid_until),
    FOREIGN KEY (tenant_id, source_id) REFERENCES lineage.memory_entities ON DELETE CASCADE,
    FOREIGN KEY (tenant_id, target_id) REFERENCES lineage.memory_entities ON DELETE CASCADE,
    FOREIGN KEY (tenant_id, user_id) REFERENCES lineage.memory_users ON DELETE CASCADE
);
CREATE INDEX ON lineage.memory_relations (target_id);
CREATE INDEX ON lineage.memory_relations (tenant_id, user_id);

CREATE TABLE lineage.memory_mentions (
    tenant_id lineage.memory_name,
    id uuid DEFAULT gen_random_uuid(),
    message_id uuid NOT NULL,
    entity_id uuid NOT NULL,
    confidence lineage.memory_confidence NOT NULL DEFAULT 1,
    start_pos integer CHECK (start_pos >= 0),
    end_pos integer,
    PRIMARY KEY (tenant_id, id),
    UNIQUE (message_id, entity_id),
    CONSTRAINT end_pos_is_after_start_pos CHECK (start_pos <= end_pos),
    FOREIGN KEY (tenant_id, message_id) REFERENCES lineage.memory_messages ON DELETE CASCADE,
    FOREIGN KEY (tenant_id, entity_id) REFERENCES lineage.memory_entities ON DELETE CASCADE
);
CREATE INDEX ON lineage.memory_mentions (entity_id);

CREATE TABLE lineage.memory_same_as (
    tenant_id lineage.memory_name,
    id uuid DEFAULT gen_random_uuid(),
    source_id uuid NOT NULL,
    target_id uuid NOT NULL,
    confidence lineage.memory_confidence NOT NULL DEFAULT 1,
    match_type lineage.memory_name NOT NULL,
    status text NOT NULL CHECK (status IN ('pending', 'confirmed')),
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, id),
    UNIQUE (source_id, target_id),
    CHECK (source_id < target_id),
    FOREIGN KEY (tenant_id, source_id) REFERENCES lineage.memory_entities ON DELETE CASCADE,
    FOREIGN KEY (tenant_id, target_id) REFERENCES lineage.memory_entities ON DELETE CASCADE
);
CREATE INDEX ON lineage.memory_same_as (target_id);

CREATE TABLE lineage.memory_facts (
    tenant_id lineage.memory_name,
    id uuid UNIQUE DEFAULT gen_random_uuid(),
    subject lineage.memory_name NOT NULL,
    predicate lineage.memory_name NOT NULL,
    object lineage.memory_text NOT NULL,
    confidence lineage.memory_confidence NOT NULL DEFAULT 1,
    valid_from timestamptz,
    valid_until timestamptz,
    metadata lineage.memory_json,
    embedding lineage.memory_vector,
    user_id lineage.memory_name,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, id),
    CONSTRAINT valid_until_is_after_valid_from CHECK (valid_from <= valid_until),
    FOREIGN KEY (tenant_id, user_id) REFERENCES lineage.memory_users ON DELETE CASCADE
);
CREATE INDEX ON lineage.memory_facts (tenant_id, user_id);

CREATE TABLE lineage.memory_preferences (
    tenant_id lineage.memory_name,
    id uuid UNIQUE DEFAULT gen_random_uuid(),
    user_id lineage.memory_name NOT NULL,
    category lineage.memory_name NOT NULL,
    preference lineage.memory_text NOT NULL,
    context lineage.memory_text,
    confidence lineage.memory_confidence NOT NULL DEFAULT 1,
    applies_to uuid,
    superseded_by uuid,
    valid_from timestamptz NOT NULL DEFAULT now(),
    valid_until timestamptz,
    metadata lineage.memory_json,
    embedding lineage.memory_vector,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, id),
    CONSTRAINT valid_until_is_after_valid_from CHECK (valid_from <= valid_until),
    FOREIGN KEY (tenant_id, user_id) REFERENCES lineage.memory_users ON DELETE CASCADE,
    FOREIGN KEY (tenant_id, applies_to) REFERENCES lineage.memory_entities ON DELETE CASCADE,
    FOREIGN KEY (tenant_id, superseded_by) REFERENCES lineage.memory_preferences
        ON DELETE SET NULL (superseded_by)
);
CREATE INDEX ON lineage.memory_preferences (tenant_id, user_id, category);
CREATE INDEX ON lineage.memory_preferences (applies_to);
CREATE INDEX ON lineage.memory_preferences (superseded_by);

CREATE TABLE lineage.memory_traces (
    tenant_id lineage.memory_name,
    id uuid UNIQUE DEFAULT gen_random_uuid(),
    session_id lineage.memory_name NOT NULL,
    user_id lineage.memory_name,
    message_id uuid,
    task lineage.memory_text NOT NULL,
    outcome lineage.memory_text,
    success boolean,
    error_kind lineage.memory_name,
    metrics lineage.memory_json,
    metadata lineage.memory_json,
    embedding lineage.memory_vector,
    request bytea,
    created_at timestamptz NOT NULL DEFAULT now(),
    completed_at timestamptz,
    PRIMARY KEY (tenant_id, id),
    FOREIGN KEY (tenant_id, user_id) REFERENCES lineage.memory_users ON DELETE CASCADE,
    FOREIGN KEY (tenant_id, message_id) REFERENCES lineage.memory_messages
        ON DELETE SET NULL (message_id)
);
CREATE INDEX ON lineage.memory_traces (tenant_id, user_id);
CREATE INDEX ON lineage.memory_traces (tenant_id, session_id);
CREATE INDEX ON lineage.memory_traces (message_id);
CREATE INDEX ON lineage.memory_traces (request, created_at);

CREATE TABLE lineage.memory_steps (
    tenant_id lineage.memory_name,
    id uuid UNIQUE DEFAULT gen_random_uuid(),
    trace_id uuid NOT NULL,
    step_number integer NOT NULL CHECK (step_number >= 1),
    thought lineage.memory_text,
    action lineage.memory_text,
    observation lineage.memory_text,
    outcome_id text CHECK (length(outcome_id) BETWEEN 1 AND 1024),
    metadata lineage.memory_json,
    embedding lineage.memory_vector,
    request bytea,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, id),
    UNIQUE (trace_id, step_number),
    FOREIGN KEY (tenant_id, trace_id) REFERENCES lineage.memory_traces ON DELETE CASCADE
);

CREATE TABLE lineage.memory_touches (
    tenant_id lineage.memory_name,
    id uuid DEFAULT gen_random_uuid(),
    step_id uuid NOT NULL,
    entity_id uuid NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, id),
    UNIQUE (step_id, entity_id),
    FOREIGN KEY (tenant_id, step_id) REFERENCES lineage.memory_steps ON DELETE CASCADE,
    FOREIGN KEY (tenant_id, entity_id) REFERENCES lineage.memory_entities ON DELETE CASCADE
);
CREATE INDEX ON lineage.memory_touches (entity_id);

CREATE TABLE lineage.memory_tool_calls (
    tenant_id lineage.memory_name,
    id uuid UNIQUE DEFAULT gen_random_uuid(),
    step_id uuid NOT NULL,
    message_id uuid,
    tool_name lineage.memory_name NOT NULL,
    arguments lineage.memory_json,
    result lineage.memory_json,
    status text NOT NULL
        CHECK (status IN ('pending', 'success', 'failure', 'error', 'timeout', 'cancelled')),
    duration_ms integer CHECK (duration_ms >= 0),
    error lineage.memory_text,
    request bytea,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, id),
    FOREIGN KEY (tenant_id, step_id) REFERENCES lineage.memory_steps ON DELETE CASCADE,
    FOREIGN KEY (tenant_id, message_id) REFERENCES lineage.memory_messages
        ON DELETE SET NULL (message_id)
);
CREATE INDEX ON lineage.memory_tool_calls (step_id, created_at);
CREATE INDEX ON lineage.memory_tool_calls (message_id);
CREATE INDEX ON lineage.memory_tool_calls (tenant_id, tool_name, created_at);

-- Derived from the calls by the triggers below. The graph copies totals, so a replay adds nothing.
CREATE TABLE lineage.memory_tools (
    tenant_id lineage.memory_name,
    name lineage.memory_name,
    total_calls bigint NOT NULL,
    successful_calls bigint NOT NULL,
    failed_calls bigint NOT NULL,
    total_duration_ms bigint NOT NULL,
    created_at timestamptz,
    last_used_at timestamptz,
    PRIMARY KEY (tenant_id, name)
);

CREATE FUNCTION lineage.memory_count_call(made lineage.memory_tool_calls, sign integer)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO lineage.memory_tools AS tool VALUES (
        made.tenant_id, made.tool_name, sign, sign * (made.status = 'success')::integer,
        sign * (made.status IN ('error', 'timeout'))::integer, sign * coalesce(made.duration_ms, 0),
        made.created_at, made.created_at)
    ON CONFLICT (tenant_id, name) DO UPDATE SET
        total_calls = tool.total_calls + excluded.total_calls,
        successful_calls = tool.successful_calls + excluded.successful_calls,
        failed_calls = tool.failed_calls + excluded.failed_calls,
        total_duration_ms = tool.total_duration_ms + excluded.total_duration_ms,
        created_at = least(tool.created_at, excluded.created_at),
        last_used_at = greatest(tool.last_used_at, excluded.last_used_at);
    IF sign < 0 THEN
        DELETE FROM lineage.memory_tools
        WHERE tenant_id = made.tenant_id AND name = made.tool_name AND total_calls = 0;
        UPDATE lineage.memory_tools SET (created_at, last_used_at) = (
            SELECT min(created_at), max(created_at) FROM lineage.memory_tool_calls
            WHERE tenant_id = made.tenant_id AND tool_name = made.tool_name)
        WHERE tenant_id = made.tenant_id AND name = made.tool_name
            AND made.created_at IN (created_at, last_used_at);
    END IF;
END
$$;

CREATE FUNCTION lineage.memory_count_calls() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        DELETE FROM lineage.memory_tools;
    END IF;
    IF TG_OP IN ('INSERT', 'UPDATE') THEN
        PERFORM lineage.memory_count_call(NEW, 1);
    END IF;
    IF TG_OP IN ('DELETE', 'UPDATE') THEN
        PERFORM lineage.memory_count_call(OLD, -1);
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER count_calls
    AFTER INSERT OR DELETE OR UPDATE OF tenant_id, tool_name, status, duration_ms, created_at
    ON lineage.memory_tool_calls FOR EACH ROW EXECUTE FUNCTION lineage.memory_count_calls();
CREATE TRIGGER count_no_calls AFTER TRUNCATE
    ON lineage.memory_tool_calls EXECUTE FUNCTION lineage.memory_count_calls();

CREATE TABLE lineage.memory_runs (
    tenant_id lineage.memory_name,
    id uuid UNIQUE DEFAULT gen_random_uuid(),
    kind lineage.memory_name NOT NULL,
    stats lineage.memory_json,
    started_at timestamptz NOT NULL,
    completed_at timestamptz NOT NULL,
    request bytea,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, id),
    CONSTRAINT completed_at_is_after_started_at CHECK (started_at <= completed_at)
);
CREATE INDEX ON lineage.memory_runs (request, created_at);

CREATE TABLE lineage.memory_reads (
    tenant_id lineage.memory_name,
    id uuid UNIQUE DEFAULT gen_random_uuid(),
    kind lineage.memory_name NOT NULL,
    query lineage.memory_text NOT NULL,
    user_id lineage.memory_name,
    result_count integer CHECK (result_count >= 0),
    metadata lineage.memory_json,
    request bytea,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, id),
    FOREIGN KEY (tenant_id, user_id) REFERENCES lineage.memory_users ON DELETE CASCADE
);
CREATE INDEX ON lineage.memory_reads (tenant_id, user_id);
CREATE INDEX ON lineage.memory_reads (request, created_at);
