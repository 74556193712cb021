CREATE FUNCTION lineage.is_unfinished(status text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN coalesce(translate(lower(trim(status)), ' -', '__') = ANY (
    '{started,running,pending,in_progress,processing,queued,waiting,uncommitted}'), false);
GRANT EXECUTE ON FUNCTION lineage.is_unfinished TO PUBLIC;

-- Whoever may insert an outcome may finish it: they set lineage.finishing to the columns to take
-- over, and insert it again. Postgres then checks that insert, row-level security included, and a
-- refusal undoes the update.
CREATE FUNCTION lineage.finish() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    changes text := (SELECT string_agg(format('%1$I = ($1).%1$I', name), ', ')
        FROM unnest(current_setting('lineage.finishing')::text[]) name);
    finished integer;
BEGIN
    EXECUTE format('UPDATE lineage.outcomes SET %s WHERE outcome_id = ($1).outcome_id
        AND tenant_id = ($1).tenant_id AND lineage.is_unfinished(status::text)', changes) USING NEW;
    GET DIAGNOSTICS finished = ROW_COUNT;
    PERFORM set_config('lineage.finishing', CASE WHEN finished > 0 THEN 'done' ELSE '' END, true);
    RETURN NEW;
END
$$;
REVOKE ALL ON FUNCTION lineage.finish FROM PUBLIC;

-- An adopted table gets no trigger.
DO $$ BEGIN
    IF to_regclass('lineage.outcomes') IS NOT NULL THEN
        CREATE TRIGGER lineage_finish BEFORE INSERT ON lineage.outcomes FOR EACH ROW
        WHEN (starts_with(current_setting('lineage.finishing', true), '{'))
        EXECUTE FUNCTION lineage.finish();
    END IF;
END $$;

-- Records an outcome and the links to its causes, with the caller's privileges. It writes to the
-- tables on the search path, or else to ours. Returns whether it added or finished an outcome.
CREATE OR REPLACE FUNCTION lineage.record(outcome jsonb, causes jsonb DEFAULT '[]') RETURNS boolean
LANGUAGE plpgsql SECURITY INVOKER AS $$
DECLARE
    outcomes regclass := coalesce(to_regclass('outcomes'), to_regclass('lineage.outcomes'));
    links regclass := coalesce(
        to_regclass('agent_lineage_links'), to_regclass('lineage.agent_lineage_links'));
    adding CONSTANT text := 'INSERT INTO %1$s (%2$s) SELECT %2$s
        FROM jsonb_populate_record(NULL::%1$s, $1) given %3$s ON CONFLICT DO NOTHING';
    flow jsonb := jsonb_strip_nulls(jsonb_build_object('correlation_id', outcome -> 'correlation_id'));
    first_id text := outcome ->> 'outcome_id';
    attempt integer := 1;
    earlier jsonb := '[]';
    columns text;
    changed text[];
    added integer;
    finished integer := 0;
    stored jsonb;
    given jsonb;
    cause jsonb;
    link jsonb;
BEGIN
    IF first_id IS NULL OR outcome ->> 'tenant_id' IS NULL THEN
        RAISE invalid_parameter_value
            USING MESSAGE = 'outcome must be a JSON object with outcome_id and tenant_id';
    END IF;
    causes := coalesce(nullif(causes, 'null'), '[]');
    IF jsonb_typeof(causes) <> 'array' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'causes must be a JSON array';
    END IF;
    SELECT string_agg(quote_ident(key), ', '),
        array_agg(key) FILTER (WHERE key NOT IN ('outcome_id', 'tenant_id', 'created_at', 'status'))
    INTO columns, changed FROM jsonb_each(outcome) WHERE value <> 'null';
    changed := changed || '{status}';

    LOOP
        -- A primary key that also holds a time would take the id twice.
        EXECUTE format(adding, outcomes, columns, format(
            'WHERE NOT EXISTS (SELECT FROM %s WHERE outcome_id = given.outcome_id)', outcomes))
        USING outcome;
        GET DIAGNOSTICS added = ROW_COUNT;
        EXIT WHEN added > 0;
        EXECUTE format('SELECT to_jsonb(stored), to_jsonb(given) FROM %1$s stored
            JOIN jsonb_populate_record(NULL::%1$s, $1) given USING (outcome_id, tenant_id)',
            outcomes) INTO stored, given USING outcome;
        IF stored IS NULL THEN
            RAISE unique_violation USING MESSAGE = 'The outcome id is taken. Choose another.';
        END IF;
        EXIT WHEN NOT EXISTS (SELECT FROM unnest(changed) name
            WHERE name <> 'ended_at' AND given -> name NOT IN ('null', stored -> name));
        IF NOT lineage.is_unfinished(stored ->> 'status') THEN
            EXIT WHEN lineage.is_unfinished(given ->> 'status');
        ELSIF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = outcomes AND tgname = 'lineage_finish')
        THEN
            PERFORM set_config('lineage.finishing', changed::text, true);
            EXECUTE format(adding, outcomes, columns, '') USING outcome;
            finished := (current_setting('lineage.finishing') = 'done')::integer;
        ELSE
            BEGIN
                EXECUTE format('UPDATE %1$s stored SET %2$s
                    FROM jsonb_populate_record(NULL::%1$s, $1) given
                    WHERE (stored.outcome_id, stored.tenant_id) = (given.outcome_id, given.tenant_id)
                        AND lineage.is_unfinished(stored.status::text)', outcomes,
                    (SELECT string_agg(format('%1$I = given.%1$I', name), ', ')
                        FROM unnest(changed) name)) USING outcome;
                GET DIAGNOSTICS finished = ROW_COUNT;
            EXCEPTION WHEN insufficient_privilege OR raise_exception
                OR integrity_constraint_violation OR feature_not_supported THEN
            END;
        END IF;
        EXIT WHEN finished > 0;

        attempt := attempt + 1;
        earlier := jsonb_build_array(jsonb_build_object(
            'outcome_id', outcome -> 'outcome_id', 'relation', 'contributed-to',
            'context', CASE WHEN lineage.is_unfinished(stored ->> 'status') THEN '{"finishes": true}'
                ELSE jsonb_build_object('next_attempt', attempt) END));
        outcome := outcome || jsonb_build_object('outcome_id', left(encode(sha256(convert_to(
            jsonb_build_array(outcome ->> 'tenant_id', first_id, attempt)::text, 'UTF8')), 'hex'),
            32)::uuid);
    END LOOP;

    FOR cause IN SELECT jsonb_array_elements(earlier || causes) LOOP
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
        -- Another writer may have stored an old outcome's link under another id.
        EXECUTE format(adding, links, (SELECT string_agg(quote_ident(key), ', ')
                FROM jsonb_each(link) WHERE value <> 'null'),
            CASE WHEN added = 0 THEN format('WHERE NOT EXISTS (SELECT FROM %s
                WHERE (tenant_id, source_id, target_id, relation)
                    = (given.tenant_id, given.source_id, given.target_id, given.relation))', links)
            END) USING link;
    END LOOP;
    RETURN added + finished > 0;
END
$$;
