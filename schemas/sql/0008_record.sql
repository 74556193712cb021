-- Records an outcome and the links to its causes, with the caller's privileges. It writes to the
-- tables on the search path, or else to ours. Returns whether the outcome is new.
CREATE FUNCTION lineage.record(outcome jsonb, causes jsonb DEFAULT '[]') RETURNS boolean
LANGUAGE plpgsql SECURITY INVOKER AS $$
DECLARE
    outcomes regclass := coalesce(to_regclass('outcomes'), to_regclass('lineage.outcomes'));
    links regclass := coalesce(
        to_regclass('agent_lineage_links'), to_regclass('lineage.agent_lineage_links'));
    adding CONSTANT text := 'INSERT INTO %1$s (%2$s) SELECT %2$s
        FROM jsonb_populate_record(NULL::%1$s, $1) ON CONFLICT DO NOTHING';
    flow jsonb := jsonb_strip_nulls(jsonb_build_object('correlation_id', outcome -> 'correlation_id'));
    added integer;
    ours boolean;
    cause jsonb;
    link jsonb;
BEGIN
    IF outcome ->> 'outcome_id' IS NULL OR outcome ->> 'tenant_id' IS NULL THEN
        RAISE invalid_parameter_value
            USING MESSAGE = 'outcome must be a JSON object with outcome_id and tenant_id';
    END IF;
    causes := coalesce(nullif(causes, 'null'), '[]');
    IF jsonb_typeof(causes) <> 'array' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'causes must be a JSON array';
    END IF;

    EXECUTE format(adding, outcomes, (SELECT string_agg(quote_ident(key), ', ')
        FROM jsonb_each(outcome) WHERE value <> 'null')) USING outcome;
    GET DIAGNOSTICS added = ROW_COUNT;
    IF added = 0 THEN
        EXECUTE format('SELECT true FROM %1$s JOIN jsonb_populate_record(NULL::%1$s, $1) given
            USING (outcome_id, tenant_id)', outcomes) INTO ours USING outcome;
        IF ours IS NULL THEN
            RAISE unique_violation USING MESSAGE = 'The outcome id is taken. Choose another.';
        END IF;
    END IF;

    FOR cause IN SELECT jsonb_array_elements(causes) LOOP
        IF jsonb_typeof(cause) IN ('string', 'number') THEN
            cause := jsonb_build_object('outcome_id', cause);
        END IF;
        IF cause ->> 'outcome_id' IS NULL OR cause - '{outcome_id,relation,context}'::text[] <> '{}'
            OR jsonb_typeof(cause -> 'context') NOT IN ('object', 'null') THEN
            RAISE invalid_parameter_value USING MESSAGE =
                'A cause is an id, or has outcome_id and at most a relation and a context object';
        END IF;
        link := jsonb_build_object(
            'tenant_id', outcome ->> 'tenant_id', 'source_id', cause ->> 'outcome_id',
            'relation', coalesce(cause ->> 'relation', 'invoked'),
            'target_id', outcome ->> 'outcome_id');
        link := link || jsonb_build_object(
            'id', left(encode(sha256(convert_to(link::text, 'UTF8')), 'hex'), 32)::uuid,
            'context', nullif(flow || coalesce(nullif(cause -> 'context', 'null'), '{}'), '{}'),
            'created_at', outcome -> 'created_at');
        EXECUTE format(adding, links, (SELECT string_agg(quote_ident(key), ', ')
            FROM jsonb_each(link) WHERE value <> 'null')) USING link;
    END LOOP;
    RETURN added > 0;
END
$$;
REVOKE ALL ON FUNCTION lineage.record FROM PUBLIC;
