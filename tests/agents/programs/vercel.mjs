// The Vercel AI SDK: version 7 with its OpenTelemetry package, or with SDK=6 the spans that
// version 6 makes itself. Scenarios and output are as in shop.py.
import { writeFileSync } from "node:fs";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { JsonTraceSerializer } from "@opentelemetry/otlp-transformer";
import * as tracing from "@opentelemetry/sdk-trace-node";
import { z } from "zod";

const old = process.env.SDK === "6";
const ai = await import(old ? "ai6" : "ai");
const { createOpenAICompatible } = await import(old ? "compatible6" : "@ai-sdk/openai-compatible");

const saved = new tracing.InMemorySpanExporter();
const spanProcessors = [new tracing.SimpleSpanProcessor(saved)];
if (process.env.OTEL_EXPORTER_OTLP_ENDPOINT) {
  const batches = { maxExportBatchSize: 7 };
  spanProcessors.push(new tracing.BatchSpanProcessor(new OTLPTraceExporter(), batches));
}
const provider = new tracing.NodeTracerProvider({ spanProcessors });
provider.register();
if (!old) ai.registerTelemetry(new (await import("@ai-sdk/otel")).OpenTelemetry());

const baseURL = process.env.MODEL_URL;
const model = createOpenAICompatible({ name: "mock", baseURL, includeUsage: true })("mock");
const content = !process.env.CONTENT_OFF;

function tools(scenario) {
  let lookups = 0;
  const tool = (shape, execute) => ai.tool({ inputSchema: z.object(shape), execute });
  return {
    order_lookup: tool({ order_id: z.string() }, async ({ order_id }) => {
      if (scenario === "retry" && ++lookups === 1) throw new Error("swordfish is away");
      const [customer_id, usual] = order_id === "7731" ? ["C-4711", 140] : ["C-9020", 260];
      const amount = ["denied", "bypass"].includes(scenario) ? 4000 : usual;
      return { order_id, customer_id, amount };
    }),
    policy_check: tool({ amount: z.number() }, async ({ amount }) =>
      amount <= 500 ? "allowed" : "denied",
    ),
    issue_refund: tool(
      { order_id: z.string(), customer_id: z.string() },
      async ({ order_id, customer_id }) => `Paid ${customer_id} for ${order_id} by swordfish.`,
    ),
  };
}

function call(scenario, messages, name = "refund_agent") {
  const recording = { functionId: name, recordInputs: content, recordOutputs: content };
  const telemetry = old
    ? {
        experimental_telemetry: {
          isEnabled: true,
          metadata: { sessionId: scenario },
          ...recording,
        },
      }
    : { telemetry: recording };
  const stopWhen = ai.stepCountIs(50);
  return { model, system: name, messages, tools: tools(scenario), stopWhen, ...telemetry };
}

async function withApproval(name, asked) {
  const run = (messages) => {
    const given = call(name, messages);
    given.tools.issue_refund.needsApproval = true;
    return ai.generateText(given);
  };
  const first = await run(asked);
  const { approvalId } = first.content.find((part) => part.type === "tool-approval-request");
  const answer = { type: "tool-approval-response", approvalId, approved: name === "granted" };
  const said = first.responseMessages ?? first.response.messages;
  await run([...asked, ...said, { role: "tool", content: [answer] }]);
}

async function play(name) {
  const request = `Please refund order 7731. My password is swordfish. [${name}]`;
  const asked = [{ role: "user", content: request }];
  if (name === "stream") return ai.streamText(call(name, asked)).consumeStream();
  if (name === "apart") {
    return trace.getTracer("shop").startActiveSpan("POST /refunds", async (span) => {
      await Promise.all(["refund_agent", "twin"].map((n) => ai.generateText(call(name, asked, n))));
      span.end();
    });
  }
  if (name === "granted" || name === "refused") {
    return trace.getTracer("shop").startActiveSpan("POST /refunds", async (span) => {
      await withApproval(name, asked);
      span.end();
    });
  }
  const first = await ai.generateText(call(name, asked));
  if (name === "turns") {
    const said = first.responseMessages ?? first.response.messages;
    await ai.generateText(call(name, [...asked, ...said, { role: "user", content: "Go ahead." }]));
  }
}

for (const name of process.argv.slice(2)) {
  await play(name);
  await provider.forceFlush();
  writeFileSync(`${name}.json`, JsonTraceSerializer.serializeRequest(saved.getFinishedSpans()));
  saved.reset();
}
await provider.shutdown();
