// A conversation through AG-UI's own client, which rejects any stream that breaks the protocol.
// Arguments: the folder that the client is installed in, the URL and a key. It prints what the client ends up with.

import { createRequire } from "node:module";

const [folder, url, key] = process.argv.slice(2);
const { HttpAgent } = createRequire(`${folder}/`)("@ag-ui/client");
const agent = new HttpAgent({ url, headers: { Authorization: `Bearer ${key}` }, threadId: "thread" });

async function say(content) {
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  await agent.runAgent();
}

await say("A hat.");
await say("Two nights.");
const [question] = agent.pendingInterrupts;
await agent.runAgent({ resume: [{ interruptId: question.id, status: "resolved", payload: { approved: true } }] });
console.log(JSON.stringify({ question, messages: agent.messages, state: agent.state }));
