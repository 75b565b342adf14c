// The server writes every page and every statement. This asks the passkey, adds up what is ticked, and
// keeps a page fresh. It never turns text into markup.

const { origin, rpId, base } = document.documentElement.dataset;
const main = document.getElementById("main");
const message = document.getElementById("message");
let signing = false;

// A passkey works at one origin only, so 127.0.0.1 moves to localhost.
if (location.origin !== origin) location.replace(origin + base + location.pathname + location.search);

const encode = (bytes) => btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
const decode = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const random = () => crypto.getRandomValues(new Uint8Array(32));

function say(text, failed) {
  message.textContent = text;
  message.hidden = false;
  message.classList.toggle("failed", failed);
  message.focus();
}

async function post(path, body) {
  const response = await fetch(base + path, { method: "POST", body, headers: { Accept: "application/json" } }).catch(() => null);
  const reply = await response?.json().catch(() => null);
  if (!reply) throw new Error("The daemon did not answer. Reload the page to see where things stand.");
  if (!response.ok) throw new Error(reply.message);
  return reply;
}

async function sign(form) {
  const fields = new URLSearchParams(new FormData(form));
  const { statement, credentials = [], message: leftOut = "" } = await post(form.dataset.sign, fields);
  const { rawId, response } = await navigator.credentials.get({
    publicKey: {
      rpId,
      challenge: await crypto.subtle.digest("SHA-256", new TextEncoder().encode(statement)),
      userVerification: "required",
      allowCredentials: credentials.map((id) => ({ type: "public-key", id: decode(id) })),
    },
  });
  fields.set("statement", statement);
  fields.set("credentialId", encode(rawId));
  for (const part of ["authenticatorData", "clientDataJSON", "signature"]) fields.set(part, encode(response[part]));
  const done = await post(form.dataset.record ?? "/record", fields);
  if (done.message) sessionStorage.setItem("message", done.message + leftOut);
  else sessionStorage.clear(); // someone has signed in
  // Someone who approves from a filtered inbox stays in it.
  location.assign(location.pathname === base + done.next ? location.pathname + location.search : base + done.next);
}

async function enrol(form) {
  const name = form.elements.name.value;
  const { response } = await navigator.credentials.create({
    publicKey: {
      rp: { id: rpId, name: "Parmana" },
      user: { id: random(), name, displayName: name },
      challenge: random(),
      pubKeyCredParams: form.dataset.enrol.trim().split(" ").map((alg) => ({ type: "public-key", alg: Number(alg) })),
      authenticatorSelection: { residentKey: "required", userVerification: "required" },
    },
  });
  for (const part of ["clientDataJSON", "attestationObject"]) form.elements[part].value = encode(response[part]);
  form.submit();
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const act = form.dataset.sign ? sign : form.dataset.enrol ? enrol : null;
  if (!act) return;
  event.preventDefault();
  if (signing || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  signing = true;
  form.setAttribute("aria-busy", "true");
  try {
    if (!window.PublicKeyCredential) throw new Error("This browser has no passkeys. Open the link in Safari, Chrome, Edge or Firefox.");
    await act(form);
  } catch (error) {
    say(error.name === "NotAllowedError" ? "The passkey was not used, so nothing was signed." : error.message, true);
    signing = false;
    form.removeAttribute("aria-busy");
  }
});

// Amounts are added as whole numbers of their smallest place, since floating point would round them.
function sum(amounts) {
  const parts = amounts.map((amount) => amount.split("."));
  const places = Math.max(...parts.map(([, fraction = ""]) => fraction.length));
  const total = parts.reduce((total, [whole, fraction = ""]) => total + BigInt(whole + fraction.padEnd(places, "0")), 0n);
  const digits = (total < 0n ? -total : total).toString().padStart(places + 1, "0");
  const whole = BigInt(digits.slice(0, digits.length - places)).toLocaleString("en-US");
  return (total < 0n ? "-" : "") + whole + (places ? "." + digits.slice(-places).padEnd(2, "0") : "");
}

const ticks = () => [...main.querySelectorAll("[data-batch] input[name=request]")];

// A page always loads with nothing selected. A live refresh keeps the selection, except for a row that has
// changed or become flagged since it was selected.
const keyOf = (tick) => `${tick.value} ${"flagged" in tick.dataset}`;

const createTextElement = (tagName, textContent) => Object.assign(document.createElement(tagName), { textContent });

function showBatchWarnings(selected) {
  const byResource = Map.groupBy(selected.filter((tick) => tick.dataset.resourceKey), (tick) => tick.dataset.resourceKey);
  const warnings = [...byResource.values()].filter((rows) => rows.length > 1).map((rows) => {
    const warning = createTextElement("p", `${rows.length} selected requests are for the same resource, `);
    warning.className = "note warn";
    warning.append(createTextElement("bdi", rows[0].dataset.resource), ", and each one that is approved can run.");
    return warning;
  });
  document.getElementById("batch-warnings").replaceChildren(...warnings);
}

function showTotals() {
  const totals = document.getElementById("totals");
  if (!totals) return;
  const ticked = ticks().filter((tick) => tick.checked);
  const byCurrency = new Map();
  for (const { dataset } of ticked.filter((tick) => tick.dataset.amount)) {
    byCurrency.set(dataset.currency, [...(byCurrency.get(dataset.currency) ?? []), dataset.amount]);
  }
  const sums = [...byCurrency].map(([currency, amounts]) => `${sum(amounts)} ${currency}`);
  const without = ticked.filter((tick) => !tick.dataset.amount).length;
  if (without) sums.push(`${without} not totalled`);
  const total = createTextElement("b", sums.length ? "" : "Nothing selected");
  for (const [index, text] of sums.entries()) total.append(index ? " + " : "", Object.assign(createTextElement("bdi", text), { dir: "ltr" }));
  showBatchWarnings(ticked);
  const left = ticks().length - ticked.length;
  totals.replaceChildren(total, Object.assign(document.createElement("span"), { textContent: left && ticked.length ? `${left} not selected` : "" }));
  const button = document.getElementById("approve");
  button.textContent = `Approve ${ticked.length} ${ticked.length === 1 ? "request" : "requests"}`;
  button.disabled = ticked.length === 0;
  document.getElementById("tick-all").checked = ticked.length > 0 && ticks().every((tick) => tick.checked !== ("flagged" in tick.dataset));
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "tick-all") for (const tick of ticks()) tick.checked = target.checked && !("flagged" in tick.dataset);
  showTotals();
});

document.addEventListener("click", async ({ target }) => {
  if (target === message) message.hidden = true;
  if (!target.dataset.copy) return;
  await navigator.clipboard.writeText(document.getElementById(target.dataset.copy).value);
  target.textContent = "Copied";
});

async function fetchMain(address) {
  const response = await fetch(address, { headers: { Accept: "text/html" } });
  if (response.redirected) location.reload(); // the session has ended
  return [new DOMParser().parseFromString(await response.text(), "text/html").getElementById("main"), response.ok];
}

function showTimes() {
  for (const time of main.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const year = at.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
    time.textContent = at.toLocaleString(undefined, { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
  }
}

function enhance() {
  const onward = main.querySelector("[data-onward]");
  if (onward) location.replace(onward.dataset.onward);
  showTimes();
  showTotals();
  for (const part of main.querySelectorAll("[data-fill]")) {
    fetchMain(base + part.dataset.fill).then(
      ([filled]) => (part.replaceChildren(...filled.children), showTimes()),
      () => (part.lastElementChild.textContent = "This could not be fetched. Reload the page to try again."),
    );
  }
}

let served = main.innerHTML;

const isTyping = () => document.hasFocus() && document.activeElement.matches("textarea, select, input:not([type=checkbox])");

async function refresh() {
  const [fresh, ok] = await fetchMain(location.href);
  if (!ok || signing || isTyping() || fresh.innerHTML === served) return;
  served = fresh.innerHTML;
  const selectedKeys = new Set(ticks().filter((tick) => tick.checked).map(keyOf));
  const focused = document.activeElement.id;
  // A filter or a reason that is half written stays as it is.
  for (const details of main.querySelectorAll("details[id][open]")) fresh.querySelector(`#${details.id}`)?.replaceWith(details);
  main.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  main.replaceChildren(...fresh.childNodes);
  for (const tick of ticks()) tick.checked = selectedKeys.has(keyOf(tick));
  document.getElementById(focused)?.focus({ preventScroll: true });
  enhance();
}

// A page brought back by the back button may be stale, or stuck halfway through signing.
addEventListener("pageshow", (event) => event.persisted && location.reload());

enhance();
if (sessionStorage.message) say(sessionStorage.message, false);
sessionStorage.removeItem("message");

(async () => {
  while (main.hasAttribute("data-live")) {
    await new Promise((done) => setTimeout(done, main.querySelector("[aria-busy]") ? 700 : 3000));
    if (!document.hidden && !signing) await refresh().catch(() => {}); // the next turn tries again
  }
})();
