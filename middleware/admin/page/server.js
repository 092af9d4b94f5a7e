const base = location.origin + location.pathname.replace(/\/?$/, "/");
const tokenKey = "breakwater " + base;

// A Refusal is the server's own response: it did nothing.
class Refusal extends Error {}
class Unauthorized extends Refusal {}

async function call(route, body, method = body ? "POST" : "GET") {
  const token = sessionStorage.getItem(tokenKey);
  const response = await fetch(base + route, {
    method,
    headers: { "Content-Type": "application/json", ...(token && { Authorization: "Bearer " + token }) },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(10_000),
  });
  if (response.status === 401) throw new Unauthorized("The token was refused.");
  const type = response.headers.get("Content-Type") ?? "";
  if (!type.includes("json")) throw new Error(`something else responded, with status ${response.status}`);
  const reply = await response.json();
  if (!response.ok) throw new (type.includes("problem") ? Refusal : Error)(reply.detail ?? `status ${response.status}`);
  return reply;
}

// act sends an action, and writes its failure into the receipt. It returns the
// reply, if there is one. The receipt's action is not sent twice at once.
async function act(receipt, ...request) {
  if (receipt.ariaBusy) return;
  receipt.ariaBusy = "true";
  say(receipt, "Sending…");
  try {
    const reply = await call(...request);
    say(receipt);
    return reply;
  } catch (error) {
    say(receipt, error instanceof Refusal ? error.message : `There was no response (${error.message}), so it may or may not have been done.`, "bad");
  } finally {
    receipt.ariaBusy = null;
    poll();
  }
}

// The first click of a double click may bring another button under the pointer.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, true);

function onSubmit(form, submit) {
  form.onsubmit = (event) => {
    event.preventDefault();
    submit(form.elements);
  };
}
