def test_dead_letters_can_be_read_and_dismissed_while_the_mapping_is_invalid(fresh):
    fresh.link("x", "y", "called")
    fresh.catch_up()
    (letter,) = fresh.letters()
    fresh.use('tables.outcomes.colums.status = "x"')
    assert fresh.letters() == fresh.letters("--table", "agent_lineage_links") == [letter]
    assert letter["id"] in fresh.ok("dlq", "list").out + fresh.ok("dlq", "show", letter["id"]).out
    status = fresh.cli("status", "--json")
    assert status.json["open_dead_letters"] == 1
    assert status.code != 0
    assert "Did you mean 'columns'?" in status.out
    assert "Did you mean 'columns'?" in fresh.cli("dlq", "retry", letter["id"]).err
    fresh.ok("dlq", "dismiss", letter["id"])
