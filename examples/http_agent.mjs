// One turn of an agent whose memory is `memspool serve`. It needs Node.js 18 and no package.
//
//   export MEMSPOOL_API_TOKEN=...    # the server's
//   node examples/http_agent.mjs ada "My cat is called Miso."
//   node examples/http_agent.mjs ada "What is my cat called?"

import { randomUUID } from "node:crypto";

const server = process.env.MEMSPOOL_API_URL ?? "http://127.0.0.1:8765";
const [userId, message] = process.argv.slice(2);
if (!message) {
  console.error("usage: node http_agent.mjs USER MESSAGE");
  process.exit(2);
}
const session = randomUUID();

async function memory(call, body = {}) {
  const response = await fetch(`${server}/v1/sessions/${encodeURIComponent(session)}/${call}`, {
    method: "POST",
    headers: {
      Authorization: `Bearer ${process.env.MEMSPOOL_API_TOKEN}`,
      "Content-Type": "application/json",
    },
    body: JSON.stringify({ user_id: userId, ...body }),
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(`${response.status}: ${answer.error}`);
  return answer;
}

// Your model goes here. This stand-in only shows what it was given.
const askModel = async (context) => (context ? "I remember that." : "Noted.");

const { text: context } = await memory("prefetch", { message });
const reply = await askModel(context);
await memory("turns", { user: message, assistant: reply, key: randomUUID() });
await memory("end");

console.log(context ? `${context}\n\n${reply}` : reply);
