from importlib.util import find_spec
from typing import Annotated, Any

import typer

from pipeline.cli import options
from pipeline.errors import CannotRun


def _option(help_: str) -> Any:
    return typer.Option(help=help_, show_default=False)


def mcp(
    tenant: Annotated[
        str | None,
        typer.Option(
            callback=options.identifier,
            help="The tenant. Over HTTP or SSE it is optional, and admits only its tokens.",
        ),
    ] = None,
    role: Annotated[
        str | None, _option("auditor, curator or reflector. Optional like --tenant.")
    ] = None,
    transport: Annotated[str | None, _option("stdio (the default), http or sse.")] = None,
    server_host: Annotated[str | None, _option("For HTTP or SSE; 127.0.0.1 by default.")] = None,
    server_port: Annotated[int | None, _option("8000 by default; 0 takes a free one.")] = None,
    server_path: Annotated[str | None, _option("The URL's path; /mcp/ by default.")] = None,
    allow_origins: Annotated[
        str | None, _option("Web origins to admit, separated by commas.")
    ] = None,
    allowed_hosts: Annotated[
        str | None, _option("Host headers to admit; localhost,127.0.0.1 by default.")
    ] = None,
    namespace: Annotated[str | None, _option("Tools are then named NAMESPACE-TOOL.")] = None,
    read_timeout: Annotated[float | None, _option("Seconds for raw Cypher; 30 by default.")] = None,
    schema_sample_size: Annotated[
        int | None, _option("Nodes that get_neo4j_schema looks at per label; 1000 by default.")
    ] = None,
    db_url: Annotated[str | None, _option("In place of NEO4J_URI.")] = None,
    username: Annotated[str | None, _option("In place of NEO4J_USERNAME.")] = None,
    password: Annotated[str | None, _option("NEO4J_PASSWORD is safer: flags are public.")] = None,
    database: Annotated[str | None, _option("In place of NEO4J_DATABASE.")] = None,
) -> None:
    """Serve a role's tools to an agent, over the Model Context Protocol."""
    with options.service(
        mcp_tenant=tenant,
        mcp_role=role,
        neo4j_transport=transport,
        neo4j_mcp_server_host=server_host,
        neo4j_mcp_server_port=server_port,
        neo4j_mcp_server_path=server_path,
        neo4j_mcp_server_allow_origins=allow_origins,
        neo4j_mcp_server_allowed_hosts=allowed_hosts,
        neo4j_namespace=namespace,
        neo4j_read_timeout=read_timeout,
        neo4j_schema_sample_size=schema_sample_size,
        neo4j_uri=db_url,
        neo4j_username=username,
        neo4j_password=password,
        neo4j_database=database,
    ) as settings:
        if not (find_spec("fastmcp") and find_spec("sknetwork")):
            raise CannotRun("The MCP server is an extra. Run: pip install 'lineage-pipeline[mcp]'")
        from pipeline.serve.mcp import serve

        serve(settings)
