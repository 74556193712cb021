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
        typer.Option(callback=options.identifier, help="Over HTTP, admit only its tokens."),
    ] = None,
    role: Annotated[str | None, _option("auditor, curator or reflector. Likewise.")] = None,
    transport: Annotated[str | None, _option("stdio (the default), http or sse.")] = None,
    server_host: Annotated[str | None, _option("By default 127.0.0.1.")] = None,
    server_port: Annotated[int | None, _option("By default 8000. 0 takes a free one.")] = None,
    server_path: Annotated[str | None, _option("By default /mcp/.")] = None,
    allow_origins: Annotated[str | None, _option("Web origins, separated by commas.")] = None,
    allowed_hosts: Annotated[str | None, _option("By default localhost,127.0.0.1.")] = None,
    namespace: Annotated[str | None, _option("Tools are then named NAMESPACE-TOOL.")] = None,
    read_timeout: Annotated[float | None, _option("Seconds for raw Cypher; 30.")] = None,
    schema_sample_size: Annotated[int | None, _option("Nodes looked at per label; 1000.")] = None,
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
