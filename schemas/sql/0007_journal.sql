-- The journal that the MCP tools keep. It is part of the memory tier.
CREATE TABLE lineage.memory_journal_nodes (
    tenant_id lineage.memory_name,
    type text CHECK (type IN (
        'Genesis', 'Envisioning', 'TemporalFrame',
        'Reflection', 'Technical', 'Scientific', 'Theoretical', 'Philosophical', 'Historical',
        'Social', 'Strategic', 'Personal', 'Project', 'Insight', 'Pattern', 'Challenge',
        'Solution', 'Lesson', 'GraphRegistry', 'Reference', 'Milestone')),
    name lineage.memory_name,
    description lineage.memory_text NOT NULL DEFAULT '',
    -- The name of the day that an Envisioning or a frame belongs to
    genesis lineage.memory_name,
    created_at timestamptz NOT NULL DEFAULT now(),
    valid_at timestamptz,
    PRIMARY KEY (tenant_id, name, type),
    CHECK ((genesis IS NOT NULL) = (type IN ('Envisioning', 'TemporalFrame')))
);
CREATE INDEX ON lineage.memory_journal_nodes (tenant_id, type, created_at);
CREATE INDEX ON lineage.memory_journal_nodes (tenant_id, genesis, created_at)
    WHERE type = 'TemporalFrame';

CREATE TABLE lineage.memory_journal_edges (
    tenant_id lineage.memory_name,
    id uuid,
    type text NOT NULL,
    source_type text NOT NULL,
    source_name text NOT NULL,
    target_type text NOT NULL,
    target_name text NOT NULL,
    measurement_type text CHECK (measurement_type IN ('actualized', 'released', 'evolved')),
    created_at timestamptz NOT NULL DEFAULT now(),
    valid_at timestamptz,
    PRIMARY KEY (tenant_id, id),
    FOREIGN KEY (tenant_id, source_name, source_type)
        REFERENCES lineage.memory_journal_nodes ON DELETE CASCADE,
    FOREIGN KEY (tenant_id, target_name, target_type)
        REFERENCES lineage.memory_journal_nodes ON DELETE CASCADE,
    CHECK ((measurement_type IS NOT NULL) = (type = 'MEASUREMENT')),
    CONSTRAINT type_is_known_and_fits_its_ends CHECK (CASE type
        WHEN 'NEXT_DAY' THEN source_type = 'Genesis' AND target_type = 'Genesis'
        WHEN 'OPENING' THEN source_type = 'Genesis' AND target_type = 'Envisioning'
        WHEN 'SEQUENCE' THEN
            source_type IN ('Genesis', 'TemporalFrame') AND target_type = 'TemporalFrame'
        WHEN 'MEASUREMENT' THEN target_type = 'Envisioning' AND source_type =
            CASE measurement_type WHEN 'evolved' THEN 'Envisioning' ELSE 'TemporalFrame' END
        ELSE type IN (
            'EVOLUTION', 'EXTENDING', 'DISCOVERY', 'RECOGNITION', 'VALIDATION', 'CHALLENGE',
            'ENABLING', 'REQUIRING', 'ENCOMPASSING', 'COMPOSING', 'INFORMING', 'CAUSING')
            AND NOT ARRAY[source_type, target_type]
                <@ ARRAY['Genesis', 'Envisioning', 'TemporalFrame']
        END)
);
CREATE INDEX ON lineage.memory_journal_edges (tenant_id, source_name, source_type);
CREATE INDEX ON lineage.memory_journal_edges (tenant_id, target_name, target_type);
-- A day follows one day, a frame one node, and an Envisioning is opened and measured once.
CREATE UNIQUE INDEX ON lineage.memory_journal_edges (tenant_id, target_name, type)
    WHERE type IN ('NEXT_DAY', 'OPENING', 'SEQUENCE', 'MEASUREMENT');
CREATE UNIQUE INDEX ON lineage.memory_journal_edges (tenant_id, source_name)
    WHERE type = 'NEXT_DAY';
