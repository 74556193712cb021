"""What Connect's REST interface shows of the connector's login, and what that login can do."""

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

# Without it, nothing that Connect could provide is the role's password.
NO_PROVIDER = {"LINEAGE_CONNECTOR_PASSWORD": ""}


def shown(rig):
    config = rig.connect("GET", "/config").json()
    return config["database.user"], config["database.password"]


def hashed(rig):
    return rig.sql("SELECT rolpassword FROM pg_authid WHERE rolname = %s", f"connector_{rig.name}")


def url_of(rig, user, password):
    return make_conninfo(rig.url, user=user, password=password)


def owner(rig):
    """A role that owns the database and may replicate, but may not create roles."""
    rig.sql(f"CREATE ROLE {rig.name} LOGIN REPLICATION PASSWORD 'of the owner'")
    rig.sql(f"ALTER DATABASE {rig.name} OWNER TO {rig.name}")
    return url_of(rig, rig.name, "of the owner")


def store(rig, user, password):
    config = rig.connect("GET", "/config").json()
    login = {"database.user": user, "database.password": password}
    assert rig.connect("PUT", "/config", config | login).is_success


def test_the_local_connect_shows_no_password_and_replaces_one_that_it_held(fresh):
    ours = conninfo_to_dict(fresh.url)
    provided = f"connector_{fresh.name}", "${env:LINEAGE_CONNECTOR_PASSWORD}"
    assert shown(fresh) == provided
    for path in "", "/tasks", "/status":
        answer = fresh.connect("GET", path).text
        assert ours["password"] not in answer
        assert fresh.env["LINEAGE_CONNECTOR_PASSWORD"] not in answer
    before = hashed(fresh)
    fresh.setup(**NO_PROVIDER)
    fresh.setup(LINEAGE_CONNECTOR_POSTGRES_URL=fresh.url)
    assert (shown(fresh), hashed(fresh)) == (provided, before)

    store(fresh, ours["user"], ours["password"])
    fresh.sql(f"DROP OWNED BY {provided[0]}; DROP ROLE {provided[0]}")
    assert "shows the password of lineage, which is a superuser" in fresh.cli("doctor").out
    fresh.fill(8)
    fresh.setup()
    assert shown(fresh) == provided
    assert "shows the password" not in fresh.cli("doctor").out
    fresh.fill(8, "later")
    fresh.catch_up()
    fresh.assert_graph_equals_rows()


def test_another_connect_holds_one_lasting_login_that_can_only_stream(bare):
    bare.create_loose_tables()
    bare.sql("CREATE TABLE salaries (x int); ALTER TABLE outcomes ENABLE ROW LEVEL SECURITY")
    bare.sql(f"REVOKE CONNECT ON DATABASE {bare.name} FROM PUBLIC")
    bare.fill(8)
    bare.use(**NO_PROVIDER)
    printed = bare.setup("--json").out
    login, before = shown(bare), hashed(bare)
    assert login[0] == f"connector_{bare.name}"
    assert login[1] not in printed + bare.url
    worker = bare.start_worker()  # grow needs one, for the marks that come meanwhile
    bare.converges()

    bare.ok("grow", "--partitions", "5")
    worker.stop()
    bare.ok("recover")
    bare.sql("CREATE SCHEMA app; CREATE TABLE app.staff (LIKE agents INCLUDING ALL)")
    bare.use('[tables.agents]\nschema = "app"\ntable = "staff"')
    bare.setup("--memory")
    assert (shown(bare), hashed(bare)) == (login, before)
    with psycopg.connect(url_of(bare, *login), autocommit=True) as thief:
        thief.execute("TABLE app.staff; TABLE lineage.memory_messages")
        for statement in (
            "TABLE salaries",
            "TABLE agents",
            "TABLE lineage.tokens",
            "TABLE pg_authid",
            "DELETE FROM outcomes",
            "DELETE FROM lineage.marks",
            "INSERT INTO app.staff VALUES ('a', 'b')",
            "CREATE TABLE lineage.mine ()",
            "CREATE ROLE another",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                thief.execute(statement)

    bare.sql(f"ALTER ROLE {login[0]} PASSWORD 'changed by hand'")
    bare.setup()
    psycopg.connect(url_of(bare, *shown(bare))).close()


def test_who_may_not_create_the_role_gets_its_sql_and_keeps_a_connector_that_works(bare):
    role = f"connector_{bare.name}"
    bare.use(LINEAGE_POSTGRES_URL=owner(bare), LINEAGE_CONNECTOR_PASSWORD="it's the role's")
    refused = bare.cli("setup")
    assert (refused.code, bare.connect("GET", "").status_code) == (2, 404)
    assert "it's the role's" not in refused.err
    bare.sql(refused.err.partition("again:\n")[2])
    bare.setup()
    assert shown(bare) == (role, "it's the role's")

    store(bare, bare.name, "of the owner")
    bare.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")
    assert f'CREATE ROLE "{role}"' in bare.setup().err
    bare.ok("recover")
    assert shown(bare) == (bare.name, "of the owner")


def test_a_login_that_could_do_harm_or_miss_rows_is_refused(bare):
    bare.create_loose_tables()
    bare.sql(f"CREATE ROLE connector_{bare.name}")
    assert "that setup did not create" in bare.cli("setup").err

    bare.sql(f"CREATE ROLE {bare.name} LOGIN REPLICATION PASSWORD 'p'")
    bare.use(LINEAGE_CONNECTOR_POSTGRES_URL=f"user={bare.name} password=p", **NO_PROVIDER)
    bare.sql(f"GRANT SELECT, DELETE ON outcomes TO {bare.name}")
    assert "which has DELETE on public.outcomes" in bare.cli("setup").err
    bare.sql(f"REVOKE DELETE ON outcomes FROM {bare.name}")
    inherited = bare.cli("setup", LINEAGE_CONNECTOR_POSTGRES_URL=f"user={bare.name}")
    assert "also that of lineage" in inherited.err
    bare.sql("ALTER TABLE outcomes ENABLE ROW LEVEL SECURITY")
    assert "its snapshot would lack them" in bare.cli("setup").err
    assert bare.connect("GET", "").status_code == 404
