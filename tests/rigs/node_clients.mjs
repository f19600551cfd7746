// Makes one call for each line of its input, with the Vercel AI SDK or openai-node, and prints what came of it.
// With `ownRetries` the SDK keeps its default retries, and the result counts the requests that it `sent`.
// A stream also prints a line at its first text. The arguments are the gateway's URL and the folder of the packages.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [url, folder] = process.argv.slice(2);
const load = createRequire(`${folder}/`);
const { generateText, streamText } = load("ai");
const { createAnthropic } = load("@ai-sdk/anthropic");
const { createOpenAI } = load("@ai-sdk/openai");
const { OpenAI } = load("openai");

let sent = 0;
const counted = (...request) => (sent++, fetch(...request));
const settings = { baseURL: `${url}/v1`, apiKey: "none", fetch: counted };
const prompt = "Why do tides change?";
globalThis.AI_SDK_LOG_WARNINGS = false;

async function* vercel(api, stream, maxRetries) {
  const provider = api === "messages" ? createAnthropic(settings) : createOpenAI(settings);
  const options = { model: provider[api]("demo"), prompt, maxOutputTokens: 512, maxRetries };
  if (!stream) return yield (await generateText(options)).text;
  for await (const part of streamText({ ...options, onError() {} }).fullStream) {
    if (part.type === "error") throw part.error;
    if (part.type === "text-delta") yield part.text;
  }
}

async function* openai(api, stream, maxRetries) {
  const client = new OpenAI({ ...settings, maxRetries });
  const answer = await (api === "chat"
    ? client.chat.completions.create({ model: "demo", messages: [{ role: "user", content: prompt }], stream })
    : client.responses.create({ model: "demo", input: prompt, stream }));
  if (!stream) return yield answer.output_text ?? answer.choices[0].message.content;
  for await (const event of answer) yield event.delta ?? event.choices?.[0].delta.content ?? "";
}

for await (const line of createInterface({ input: process.stdin })) {
  const { sdk, api, stream, ownRetries } = JSON.parse(line);
  const result = { text: "" };
  sent = 0;
  try {
    for await (const text of { vercel, openai }[sdk](api, stream, ownRetries ? undefined : 0)) {
      if (text && !result.text) console.log(JSON.stringify("began"));
      result.text += text;
    }
  } catch (error) {
    result.error = { name: error.name, message: error.message, status: error.statusCode ?? error.status };
  }
  console.log(JSON.stringify(ownRetries ? { ...result, sent } : result));
}
