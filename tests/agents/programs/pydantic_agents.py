import asyncio
import functools

import shop
from pydantic_ai import Agent, DeferredToolRequests, InstrumentationSettings, ModelRetry, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

Agent.instrument_all(InstrumentationSettings(include_content=not shop.BLIND))
MODEL = OpenAIChatModel("mock", provider=OpenAIProvider(**shop.MODEL))


def telling_the_model(tool):
    @functools.wraps(tool)
    def call(**arguments):
        try:
            return tool(**arguments)
        except ConnectionError as error:
            raise ModelRetry("Try again.") from error

    return call


def refunder(name="refund_agent", tools=shop.TOOLS):
    return Agent(MODEL, name=name, instructions=name, tools=tools)


async def play(name, request):
    if name == "stream":
        async with refunder().run_stream(request) as result:
            await result.get_output()
    elif name == "apart":
        with shop.one_trace():
            await asyncio.gather(*(refunder(n).run(request) for n in ("refund_agent", "twin")))
    elif name == "turns":
        first = await refunder().run(request)
        await refunder().run("Go ahead.", message_history=first.all_messages())
    elif name in ("granted", "refused"):
        agent = refunder(tools=[*shop.TOOLS[:-1], Tool(shop.TOOLS[-1], requires_approval=True)])
        first = await agent.run(request, output_type=[str, DeferredToolRequests])
        answers = {call.tool_call_id: name == "granted" for call in first.output.approvals}
        await agent.run(
            message_history=first.all_messages(),
            deferred_tool_results=first.output.build_results(approvals=answers),
            output_type=[str, DeferredToolRequests],
        )
    elif name == "retry":
        await refunder(tools=[*map(telling_the_model, shop.TOOLS)]).run(request)
    else:
        await refunder().run(request)


async def main():
    for name in shop.SCENARIOS:
        with shop.scenario(name) as request:
            await play(name, request)


asyncio.run(main())
