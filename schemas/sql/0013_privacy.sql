-- A row of memory with a user is that user's alone, so each user can have their own of an entity or
-- a relation. It is part of the memory tier.
ALTER TABLE lineage.memory_entities DROP CONSTRAINT memory_entities_tenant_id_type_entity_ref_key;
CREATE UNIQUE INDEX ON lineage.memory_entities (tenant_id, type, entity_ref, user_id)
    NULLS NOT DISTINCT WHERE entity_ref IS NOT NULL;
ALTER TABLE lineage.memory_relations DROP CONSTRAINT memory_relations_source_id_target_id_type_key,
    ADD UNIQUE NULLS NOT DISTINCT (source_id, target_id, type, user_id);

-- A session is its user's, whether its conversation or its traces name them.
UPDATE lineage.memory_conversations c SET user_id = n.user_id
FROM (SELECT tenant_id, session_id, min(user_id) AS user_id FROM lineage.memory_traces
    GROUP BY 1, 2 HAVING count(DISTINCT user_id) = 1) n
WHERE c.user_id IS NULL AND (c.tenant_id, c.session_id) = (n.tenant_id, n.session_id);
UPDATE lineage.memory_traces t SET user_id = c.user_id FROM lineage.memory_conversations c
WHERE t.user_id IS NULL AND c.user_id IS NOT NULL
    AND (c.tenant_id, c.session_id) = (t.tenant_id, t.session_id);
UPDATE lineage.memory_traces t SET user_id = n.user_id
FROM (SELECT tenant_id, session_id, min(user_id) AS user_id FROM lineage.memory_traces
    GROUP BY 1, 2 HAVING count(DISTINCT user_id) = 1) n
WHERE t.user_id IS NULL AND (t.tenant_id, t.session_id) = (n.tenant_id, n.session_id);
UPDATE lineage.memory_traces t SET user_id = c.user_id
FROM lineage.memory_messages m JOIN lineage.memory_conversations c ON c.id = m.conversation_id
WHERE t.user_id IS NULL AND c.user_id IS NOT NULL AND m.id = t.message_id;

ALTER TABLE lineage.memory_facts ADD superseded_by uuid,
    ADD FOREIGN KEY (tenant_id, superseded_by) REFERENCES lineage.memory_facts
        ON DELETE SET NULL (superseded_by);
CREATE INDEX ON lineage.memory_facts (superseded_by);
