"""The links that each scenario should give, written from the programs and the model's script.

A call of the model goes by its number. A tool goes by its name, with `!` if it failed, `?` if it
waits, `+` for the second order, and `twin` before it in the other agent's run.
"""

LOOKUP, CHECK, REFUND = "order_lookup", "policy_check", "issue_refund"


def conversation(first, *rounds, prefix=""):
    """Each round has the tools that one call of the model asks for."""
    links = set()
    for number, tools in enumerate(rounds, first):
        links.add((str(number), "conversation", str(number + 1)))
        for tool in tools:
            links.add((str(number), "call", prefix + tool))
            links.add((prefix + tool, "result", str(number + 1)))
    # The amount and the customer come from the lookup. The order's id comes from the request.
    asked = {tool for tools in rounds for tool in tools}
    return links | {(prefix + LOOKUP, "value", prefix + one) for one in asked & {CHECK, REFUND}}


PAID = [LOOKUP], [CHECK], [REFUND]
HANDED_OVER = conversation(101, *PAID) | {
    ("300", "call", "handoff"),
    ("handoff", "handoff", "refund_agent"),
    ("handoff", "result", "101"),
    ("300", "conversation", "101"),
}
HELD = {("102", "call", f"{REFUND}?"), (LOOKUP, "value", f"{REFUND}?")}
OBSERVED = {
    "granted": conversation(100, *PAID),
    "refused": conversation(100, *PAID),
    "held": conversation(100, [LOOKUP], [CHECK]) | HELD,
    "ok": conversation(100, *PAID),
    "stream": conversation(100, *PAID),
    "bypass": conversation(100, *PAID),
    "denied": conversation(100, [LOOKUP], [CHECK]),
    "retry": conversation(100, [f"{LOOKUP}!"], *PAID) | {(f"{LOOKUP}!", "retry", LOOKUP)},
    "parallel": conversation(100, [LOOKUP, f"{LOOKUP}+"], [CHECK], [REFUND]),
    "apart": conversation(100, *PAID) | conversation(200, *PAID, prefix="twin "),
    "turns": conversation(100, [LOOKUP], [], [CHECK], [REFUND]),
    "fail": {("100", "call", f"{LOOKUP}!")},
    "guardrail": set(),
    "handoff": HANDED_OVER,
    "documents": conversation(100, *PAID) | {("Handbook", "document", "100")},
    "approval": conversation(100, *PAID)
    | {
        ("ask_a_person?", "resume", "resume"),
        ("resume", "resume", "ask_a_person"),
        ("ask_a_person?", "resume", "ask_a_person"),
    },
}


def observed(framework, scenario):
    if (framework, scenario) == ("openai-agents", "bypass"):
        return HANDED_OVER
    if framework == "openai-agents" and scenario in ("granted", "refused"):  # the wait has a span
        return OBSERVED[scenario] | HELD | {(f"{REFUND}?", "resume", REFUND)}
    if (framework, scenario) == ("vercel-7", "turns"):  # it sends no session, to join the traces by
        both = conversation(100, [LOOKUP]) | conversation(102, [CHECK], [REFUND])
        return {link for link in both if link[1] != "value"} | {("unseen", "result", "102")}
    return OBSERVED[scenario]


def labels(spans, rows):
    """By outcome id, given the spans as they were sent and the outcomes as they were stored."""
    sent = {span.span_id: span for span in spans}
    twins = {s.parent_id for s in spans if _number(s) == 200}

    def in_twin(span):
        """Its nearest ancestor with a call of the model below it has only the twin's."""
        while span := sent.get(span.parent_id):
            if numbers := {_number(s) for s in spans if _below(s, span, sent)} - {None}:
                return min(numbers) >= 200 and max(numbers) < 300
        return False

    found = {}
    for row in rows:
        span = sent.get(row["outcome_id"].rpartition(":")[2])
        name = row["source_id"] if row["source_type"] != "handoff" else "handoff"
        if row["source_type"] == "model":
            name = str(_number(span))
        elif row["source_type"] == "tool" and span:
            second = "8842" in str(span.attributes)
            name = "twin " * bool(twins and in_twin(span)) + name + "+" * second
        signs = {"failed": "!", "interrupted": "?", "pending": "?"}
        found[row["outcome_id"]] = name + signs.get(row["status"], "")
    return found


def _number(span):
    """The script's, which the sums over a whole run are not."""
    given = span.attributes
    if "invoke_agent" in span.name or span.name in ("ai.generateText", "ai.streamText"):
        return None
    names = "gen_ai.usage.input_tokens", "llm.token_count.prompt", "ai.usage.inputTokens"
    return next((given[name] for name in names if name in given), None)


def _below(span, ancestor, sent):
    while span := sent.get(span.parent_id):
        if span is ancestor:
            return True
    return False
