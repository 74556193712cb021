-- Debezium can neither cut an array nor read one of several dimensions. It is part of the memory
-- tier. NOT VALID, so that a row that is a dead letter already does not hold up setup.
ALTER TABLE lineage.memory_entities ADD CONSTRAINT aliases_are_flat_and_within_limits CHECK (
    coalesce(array_ndims(aliases), 1) = 1 AND length(array_to_string(aliases, '')) <= 5120
) NOT VALID;
