-- For the questions about a session, a user or a document. An adopted table gets no index.
-- A text is cut, since an index would refuse a row with a long one.
DO $$ BEGIN
    IF to_regclass('lineage.outcomes') IS NOT NULL THEN
        CREATE INDEX outcomes_session ON lineage.outcomes (tenant_id, left(payload ->> 'session', 100))
        WHERE payload ->> 'session' IS NOT NULL;
        CREATE INDEX outcomes_user ON lineage.outcomes (tenant_id, left(payload ->> 'user', 100))
        WHERE payload ->> 'user' IS NOT NULL;
        CREATE INDEX outcomes_documents ON lineage.outcomes
        USING gin ((payload -> 'documents') jsonb_path_ops) WHERE payload ? 'documents';
    END IF;
END $$;
