import asyncio

import agents
import shop
from openai import AsyncOpenAI
from openinference.instrumentation import using_session, using_user
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

agents.set_trace_processors([])  # the default one uploads to OpenAI
OpenAIAgentsInstrumentor().instrument(tracer_provider=shop.provider)
MODEL = agents.OpenAIChatCompletionsModel("mock", AsyncOpenAI(**shop.MODEL))
CONFIG = agents.RunConfig(workflow_name="refunds", trace_include_sensitive_data=not shop.BLIND)
USAGE = agents.ModelSettings(include_usage=True)


@agents.input_guardrail(run_in_parallel=False)
def injection_guard(context, agent, request):
    return agents.GuardrailFunctionOutput(None, tripwire_triggered="[guardrail]" in str(request))


def refunder(name="refund_agent", **errors):
    tools = [agents.function_tool(tool, **errors) for tool in shop.TOOLS]
    return agents.Agent(name, instructions=name, model=MODEL, model_settings=USAGE, tools=tools)


async def run(agent, request):
    return await agents.Runner.run(agent, request, run_config=CONFIG)


async def play(name, request):
    if name == "stream":
        result = agents.Runner.run_streamed(refunder(), request, run_config=CONFIG)
        async for _ in result.stream_events():
            pass
    elif name == "apart":
        with agents.trace("refunds"):
            await asyncio.gather(*(run(refunder(n), request) for n in ("refund_agent", "twin")))
    elif name == "turns":
        first = await run(refunder(), request)
        await run(refunder(), [*first.to_input_list(), {"role": "user", "content": "Go ahead."}])
    elif name in ("held", "granted", "refused"):
        agent = refunder()
        agent.tools[-1].needs_approval = True
        with agents.trace("refunds"):  # without it, a resumed run sends no spans
            first = await run(agent, request)
            state = first.to_state()
            (state.approve if name == "granted" else state.reject)(first.interruptions[0])
            if name != "held":
                await run(agent, state)
    elif name in ("handoff", "guardrail", "bypass"):
        triage = agents.Agent(
            "triage_agent",
            instructions="triage_agent",
            model=MODEL,
            handoffs=[refunder()],
            input_guardrails=[injection_guard],
        )
        await run(triage, request)
    else:
        await run(refunder(failure_error_function=None) if name == "fail" else refunder(), request)


async def main():
    for name in shop.SCENARIOS:
        with shop.scenario(name) as request, using_session(name), using_user("ada"):
            await play(name, request)


asyncio.run(main())
