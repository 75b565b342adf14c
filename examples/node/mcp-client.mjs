// Calls one tool through the gateway with the official TypeScript client, and prints its result.
// With no tool, it lists them. With --stdio first, it goes through parmanactl mcp.
//
//   PARMANA_TOKEN=pmn_… node mcp-client.mjs files__read_text_file '{"path": "/srv/shared/a.txt"}'
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const overStdio = process.argv[2] === "--stdio";
const [name, args = "{}"] = process.argv.slice(overStdio ? 3 : 2);
const { PARMANA_URL = "http://127.0.0.1:8750", PARMANA_TOKEN } = process.env;

const client = new Client({ name: "example", version: "1" });
await client.connect(
  overStdio
    ? new StdioClientTransport({ command: "parmanactl", args: ["mcp"], env: { PARMANA_URL, PARMANA_TOKEN } })
    : new StreamableHTTPClientTransport(new URL(`${PARMANA_URL}/mcp`), {
        requestInit: { headers: { Authorization: `Bearer ${PARMANA_TOKEN}` } },
      }),
);
const { tools } = await client.listTools();
if (name) {
  const result = await client.callTool({ name, arguments: JSON.parse(args) }, undefined, { timeout: 5000 });
  console.log(result.content.map((part) => part.text).join("\n"));
  process.exitCode = result.isError ? 1 : 0;
} else {
  console.log(tools.map((tool) => tool.name).join("\n"));
}
await client.close();
