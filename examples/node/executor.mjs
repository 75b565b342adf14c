// An executor that pays a claim only on the token of a yes, once, and tells Parmana what happened.
// A payment here is a file in a folder. Run npm ci first.
//
//   PARMANA_DEPLOYMENT=sha256:… node executor.mjs FOLDER [PORT]
import { randomUUID } from "node:crypto";
import { link, mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { createRemoteJWKSet, errors, jwtVerify } from "jose";

const [folder, port = 8770] = process.argv.slice(2);
const parmana = process.env.PARMANA_URL ?? "http://127.0.0.1:8750";
const issuer = process.env.PARMANA_DEPLOYMENT;
if (!folder || !issuer) throw new Error("usage: PARMANA_DEPLOYMENT=sha256:… node executor.mjs FOLDER [PORT]");
const keys = createRemoteJWKSet(new URL(`${parmana}/.well-known/jwks.json`));
const maxClockSkewSeconds = 60;

// Parmana's numbers are exact, and JavaScript's only up to 15 digits, so each one keeps its own text.
const exactly = (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value);
const parametersIn = (token) => JSON.parse(Buffer.from(token.split(".")[1], "base64url"), exactly).parameters;

// The decisionId, which is the token's jti, is the payment's idempotency key: whoever links that name first
// has paid. The token's entry must not be the key, because a restore reuses entry numbers.
async function payOnce(decisionId, { claimId, amount, currency, employeeId }) {
  const reference = `PAY-${randomUUID()}`;
  const [draft, payment] = [join(folder, `.${reference}`), join(folder, `${decisionId}.json`)];
  await writeFile(draft, JSON.stringify({ reference, claimId, amount, currency, employeeId }), { flush: true });
  await link(draft, payment).catch((error) => (error.code === "EEXIST" ? null : Promise.reject(error)));
  await rm(draft);
  return JSON.parse(await readFile(payment)).reference;
}

async function pay(token = "") {
  const { payload } = await jwtVerify(token, keys, { issuer, audience: "payments", algorithms: ["EdDSA"] });
  // Not jose's maxTokenAge, whose clockTolerance would also extend the token's lifetime.
  if (payload.iat > Date.now() / 1000 + maxClockSkewSeconds) {
    return [403, { error: "the token was issued in the future; check the daemon's clock and this machine's" }];
  }
  if (payload.action !== "expense:reimburse") return [403, { error: "the token is for another action" }];
  // Only what the token carries is paid, and nothing that came beside it.
  const result = { status: "done", reference: await payOnce(payload.jti, parametersIn(token)) };
  const recorded = await fetch(`${parmana}/v1/decisions/${payload.entry}/result`, {
    method: "POST",
    headers: { Authorization: `Bearer ${token}` },
    body: JSON.stringify(result),
  });
  return [recorded.status >= 500 ? 503 : 200, result];
}

await mkdir(folder, { recursive: true });
const server = createServer({ maxHeaderSize: 2 << 20 }, async (request, response) => {
  const [status, body] = await pay(request.headers["parmana-token"]).catch((error) => [
    error instanceof errors.JOSEError && !(error instanceof errors.JWKSTimeout) ? 403 : 503,
    { error: error.message },
  ]);
  response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
}).listen(port, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}/pay`));
