"""Traces, their steps and tool calls, and the records of consolidations and reads."""

from pipeline.projections.memory.building import Reference, node_table, scoped

TRACES = node_table(
    "memory_traces",
    "trace",
    {
        "session_id": "id",
        "task": "text",
        "outcome": "text",
        "success": "boolean",
        "error_kind": "id",
        "metrics": "json",
        "metadata": "json",
        "embedding": "text",
        "created_at": "time",
        "completed_at": "time",
    },
    required=("session_id", "task", "created_at"),
    renamed={"metrics": "metrics_json", "embedding": "task_embedding", "created_at": "started_at"},
    references=[
        Reference("user_id", "user", "HAS_TRACE"),
        Reference("message_id", "message", "INITIATED_BY", outward=True),
    ],
    derived=lambda values: {
        "session_id": scoped(values, "session_id"),
        "user_identifier": scoped(values, "user_id"),
    },
    searched=lambda values: [values["task"], values.get("outcome")],
)
STEPS = node_table(
    "memory_steps",
    "step",
    {
        "step_number": "integer",
        "thought": "text",
        "action": "text",
        "observation": "text",
        "outcome_id": "text",
        "metadata": "json",
        "embedding": "text",
        "created_at": "time",
    },
    required=("trace_id", "step_number", "created_at"),
    renamed={"created_at": "timestamp"},
    references=[
        Reference(
            "trace_id",
            "trace",
            "HAS_STEP",
            properties=lambda values: {"order": values["step_number"]},
        )
    ],
)
TOOLS = node_table(
    "memory_tools",
    "tool",
    {
        "total_calls": "integer",
        "successful_calls": "integer",
        "failed_calls": "integer",
        "total_duration_ms": "integer",
        "created_at": "time",
        "last_used_at": "time",
    },
    key="name",
    required=(),
    derived=lambda values: {"name": scoped(values, "name")},
)
CALLS = node_table(
    "memory_tool_calls",
    "call",
    {
        "arguments": "json",
        "result": "json",
        "status": "id",
        "duration_ms": "integer",
        "error": "text",
        "created_at": "time",
    },
    required=("step_id", "tool_name", "created_at"),
    renamed={"tool_name": "tool_name", "created_at": "timestamp"},
    references=[
        Reference("step_id", "step", "USES_TOOL"),
        Reference("tool_name", "tool", "INSTANCE_OF", outward=True),
        Reference("message_id", "message", "TRIGGERED_BY", outward=True),
    ],
)
RUNS = node_table(
    "memory_runs",
    "run",
    {"kind": "id", "stats": "json", "started_at": "time", "completed_at": "time"},
    required=("kind",),
    renamed={"stats": "stats_json"},
)
READS = node_table(
    "memory_reads",
    "read",
    {
        "kind": "id",
        "query": "text",
        "result_count": "integer",
        "metadata": "json",
        "created_at": "time",
    },
    required=("kind", "query"),
    renamed={"metadata": "metadata_json", "created_at": "recorded_at"},
    references=[Reference("user_id", "user", "PERFORMED_READ")],
    derived=lambda values: {"user_identifier": scoped(values, "user_id")},
)
TABLES = (TRACES, STEPS, TOOLS, CALLS, RUNS, READS)
