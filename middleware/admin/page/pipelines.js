const pipelineCards = new Map(); // by name

const words = (text) => text.split(/[\s,]+/).filter(Boolean);

function newPipelineCard(name) {
  const node = fromTemplate("#pipeline", name);
  const card = { node, samples: [], form: $(".limit", node) };
  node.dataset.name = $("h2", node).textContent = name;

  const degrade = (time) => act($(".receipt", node), "degrade", { pipeline: name, for: time });
  $(".degrade", node).onclick = () => degrade($(".switch select", node).value);
  $(".restore", node).onclick = () => degrade("0");

  const limit = (order) => act($(".receipt", card.form), "limit", { pipeline: name, ...order });
  card.form.elements.lift.onclick = () => limit({ for: "0" });
  onSubmit(card.form, (fields) => limit({
    per_ip: fields.per_ip.value,
    max_concurrent: Number(fields.max_concurrent.value),
    block: words(fields.block.value),
    for: fields.for.value,
  }));

  $("#pipelines").append(node);
  pipelineCards.set(name, card);
  return card;
}

function describeLimit({ per_ip, max_concurrent, block }) {
  return [per_ip && per_ip + " per client", max_concurrent && max_concurrent + " at once", block && plural(block.length, "network") + " blocked"]
    .filter(Boolean).join(", ");
}

function breakerChips(breaker) {
  const cap = { tuning: "cap lowered by tuning", fleet: "cap is a share of the fleet's" }[breaker.capped_by];
  return [
    breaker.open ? ["circuit open", "bad"] : ["circuit closed", "good"],
    [`${breaker.running}${breaker.capacity || cap ? " of " + breaker.capacity : ""} running`],
    cap && [cap],
    breaker.unleased && ["fleet share unconfirmed", "warn"],
    [`${breaker.queued} queued`, breaker.queued ? "warn" : ""],
    breaker.refused_pipeline && ["breaker refuses mostly " + breaker.refused_pipeline, "warn"],
  ];
}

function showPipeline(p, stats) {
  const card = pipelineCards.get(p.name) ?? newPipelineCard(p.name);
  const { node } = card, now = unixSeconds(stats.at);
  if (!(Math.abs(now - card.samples.at(-1)?.at) < 0.5)) { // too short a step makes a spike
    const sample = { at: now, instance: stats.instance, requests: p.requests, calls: p.origin_calls };
    card.samples = [...card.samples.filter(({ at }) => at < now && now - at <= SPAN), sample];
  }

  showChips($(".chips", node), [
    p.loader && ["loader"],
    p.degraded_until && ["degraded for " + duration(unixSeconds(p.degraded_until) - now), "bad"],
    p.limit && [`limited for ${duration(unixSeconds(p.limited_until) - now)}: ${describeLimit(p.limit)}`, "warn"],
    ...p.breaker ? breakerChips(p.breaker) : [],
    p.limit_store_down && ["limit store failing: counting locally", "warn"],
    p.strict && ["strict"],
    p.waiting > 0 && [`${p.waiting} waiting on one key`, "warn"],
  ]);
  say($(".pending", node), p.order_pending ? "The latest order holds on this instance only: Redis has not taken it yet." : "", "warn");
  for (const control of $$(".switch, .for-origin", node)) control.hidden = !p.breaker;
  for (const control of $$(".for-clients", node)) control.hidden = Boolean(p.loader);
  $(".restore", node).classList.toggle("primary", Boolean(p.degraded_until));
  showLimit(card, p);
  drawExpiry($(".expiry", node), p.expiry);
}

function showLimit(card, p) {
  const fields = card.form.elements, limit = p.limit ?? {}, [worst] = p.top_clients;
  if (card.limit !== JSON.stringify(limit)) { // an order replaces the last, so the next starts from it
    card.limit = JSON.stringify(limit);
    fields.per_ip.value = limit.per_ip ?? "";
    fields.max_concurrent.value = limit.max_concurrent ?? "";
    fields.block.value = (limit.block ?? []).join("\n");
  }
  fields.lift.classList.toggle("primary", Boolean(p.limit));
  say($("summary span", card.node), worst ? `· most misses: ${worst.client}, ${rate(worst.rate)} a second` : "");

  showRows($(".clients", card.node), ["key", "number", "number"], p.top_clients, ([name, misses, action], { client, rate: n }) => {
    say(name, client);
    say(misses, rate(n));
    const button = action.firstChild ?? action.appendChild(element("button", "Add to Block"));
    button.hidden = client === "unknown";
    button.ariaLabel = `Add to Block: ${client} in ${p.name}`;
    button.onclick = () => {
      fields.block.value = [...new Set([...words(fields.block.value), client])].join("\n");
      fields.block.focus();
    };
  }, "No client has caused a miss lately.");
}

function drawTraffic(now) {
  for (const { node, samples } of pipelineCards.values()) {
    drawRates($(".outcomes", node), OUTCOMES, samples.map((s) => ({ ...s, counts: s.requests })), now);
    drawRates($(".origin", node), CALLS, samples.map((s) => ({ ...s, counts: s.calls })), now);
  }
}
