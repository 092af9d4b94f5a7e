"use strict";
// Keys are clients' text, so everything is built from nodes and nothing from markup.

const SPAN = 60; // seconds in a chart
const base = location.origin + location.pathname.replace(/\/?$/, "/");
const tokenKey = "breakwater " + base;

const OUTCOMES = [
  { label: "hit", color: "green", keys: ["hit"] },
  { label: "stale", color: "yellow", keys: ["stale"] },
  { label: "collapsed", color: "sky", keys: ["collapsed"] },
  { label: "miss", color: "blue", keys: ["miss"] },
  { label: "uncached", color: "grey", keys: ["bypass", "write", "passed"] },
  { label: "refused", color: "purple", keys: ["invalid", "limited", "filtered"] },
  { label: "failed", color: "red", keys: ["failed", "fallback", "unavailable", "canceled"] },
];
const RUNS = [
  { label: "success", color: "blue", keys: ["success"] },
  { label: "failure", color: "red", keys: ["failure"] },
  { label: "timeout", color: "yellow", keys: ["timeout"] },
  { label: "canceled", color: "grey", keys: ["canceled"] },
];

// Building blocks

const $ = (selector, within = document) => within.querySelector(selector);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const count = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const rate = (n) => count(n < 10 ? Math.round(n * 10) / 10 : Math.round(n));
const mebibytes = (bytes) => count(Math.round(bytes / 2 ** 20 * 10) / 10) + " MiB";

function duration(seconds, space = " ") {
  if (seconds < 60) return Math.round(seconds) + space + "s";
  if (seconds < 3600) return Math.round(seconds / 60) + space + (space ? "min" : "m");
  return Math.round(seconds / 360) / 10 + space + "h";
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// Unchanged text is left alone, so that a selection lasts and a screen reader is quiet.
function say(node, text = "") {
  if (node.textContent !== text) node.textContent = text;
}

// A chip is [text, tone]; a false one is left out.
function showChips(node, chips) {
  node.replaceChildren(...chips.filter(Boolean).map(([text, tone]) => element("span", text, tone)));
}

// A cell is [text, class].
function showRows(body, rows, whenEmpty) {
  body.replaceChildren();
  for (const cells of rows) body.insertRow().append(...cells.map(([text, className]) => element("td", text, className)));
  if (rows.length === 0) body.insertRow().append(Object.assign(element("td", whenEmpty, "muted"), { colSpan: 5 }));
}

// Charts

// axes clears a chart and draws its scale. It returns maps from 0..1, and from values, to pixels.
function axes(svg, peak) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(peak, 2)));
  const ceiling = [2, 4, 6, 8, 10].map((n) => n * unit).find((n) => n >= peak);
  const left = 36, right = svg.clientWidth - 2, top = 12, bottom = svg.clientHeight - 20;
  const x = (fraction) => left + fraction * (right - left);
  const y = (value) => bottom - value / ceiling * (bottom - top);
  const label = (fraction, text, anchor = "middle") =>
    svg.append(shape("text", { x: x(fraction), y: bottom + 15, "text-anchor": anchor }, text));
  svg.replaceChildren();
  for (const value of [0, ceiling / 2, ceiling]) {
    svg.append(
      shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
      shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, count(value)));
  }
  return { x, y, label };
}

// drawRates stacks the rates of groups of counters. A sample is {at, counts}.
function drawRates(figure, groups, samples) {
  const points = samples.slice(1).map((sample, i) => ({
    age: samples.at(-1).at - sample.at,
    rates: groups.map(({ keys }) =>
      sum(keys.map((key) => Math.max(sample.counts[key] - samples[i].counts[key], 0))) / Math.max(sample.at - samples[i].at, 0.001)),
  }));
  const svg = $("svg", figure);
  const { x, y, label } = axes(svg, Math.max(0, ...points.map((p) => sum(p.rates))));
  const edge = (layers) => points.map((p) => `${x(1 - p.age / SPAN)},${y(sum(p.rates.slice(0, layers)))}`);
  groups.forEach(({ color }, i) =>
    svg.append(shape("polygon", { points: [...edge(i + 1), ...edge(i).reverse()].join(" "), fill: `var(--${color})` })));
  label(0, `${SPAN} s ago`, "start");
  label(0.5, `${SPAN / 2} s ago`);
  label(1, "now", "end");

  $("ul", figure).replaceChildren(...groups.map(({ label, color, keys }, i) => {
    const item = Object.assign(element("li", label + " "), { title: keys.join(", ") });
    item.style.setProperty("--swatch", `var(--${color})`);
    item.append(element("b", rate(points.at(-1)?.rates[i] ?? 0)));
    return item;
  }));
}

function drawExpiry(figure, { bounds, counts }) {
  const svg = $("svg", figure);
  const { x, y, label } = axes(svg, Math.max(...counts));
  const step = 1 / counts.length;
  counts.forEach((n, i) => {
    const fill = `var(--${i === 0 ? "yellow" : "green"})`;
    svg.append(shape("rect", { x: x(i * step) + 1, width: Math.max(x(step) - x(0) - 2, 0), y: y(n), height: y(0) - y(n), fill }));
    if (i < bounds.length && i % 2 === 0) label((i + 1) * step, duration(bounds[i], ""));
  });
  say($("p", figure), `${count(sum(counts))} sampled, ${count(counts[0])} of them expired`);
}

// The server

class Unauthorized extends Error {}

async function call(route, body) {
  const token = sessionStorage.getItem(tokenKey);
  const response = await fetch(base + route, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: "Bearer " + token }) },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(10_000),
  });
  if (response.status === 401) throw new Unauthorized("The token was refused.");
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

// Views

const cards = new Map(); // by pipeline name

function newCard(name) {
  const node = $("#pipeline").content.firstElementChild.cloneNode(true);
  const card = { node, samples: [], degraded: false };
  node.dataset.name = $("h2", node).textContent = name;
  $("button", node).onclick = async () => {
    const notice = await call("degrade", { pipeline: name, for: card.degraded ? "0" : $("select", node).value })
      .then((receipt) => receipt.detail, (error) => "The switch may not have moved: " + error.message);
    say($(".notice", node), notice);
    poll();
  };
  $("#pipelines").append(node);
  cards.set(name, card);
  return card;
}

function showPipeline(p, now) {
  const card = cards.get(p.name) ?? newCard(p.name);
  const { node } = card, gate = p.breaker;
  if (!(now - card.samples.at(-1)?.at < 0.5)) { // too short a step makes a spike
    card.samples = [...card.samples.filter(({ at }) => now - at <= SPAN), { at: now, ...p }];
  }
  card.degraded = "degraded_until" in p;

  showChips($(".chips", node), [
    card.degraded && ["degraded for " + duration(Date.parse(p.degraded_until) / 1000 - now), "bad"],
    gate && (gate.open ? ["circuit open", "bad"] : ["circuit closed", "good"]),
    gate && [`${gate.running}${gate.capacity ? " of " + gate.capacity : ""} running`],
    gate && [`${gate.queued} queued`, gate.queued ? "warn" : ""],
    p.strict && ["strict"],
    p.waiting > 0 && [`${p.waiting} waiting on one key`, "warn"],
  ]);
  $(".switch", node).hidden = !gate;
  $("select", node).hidden = card.degraded;
  $("button", node).className = card.degraded ? "primary" : "";
  say($("button", node), card.degraded ? "Restore" : "Degrade");

  drawRates($(".outcomes", node), OUTCOMES, card.samples.map((s) => ({ at: s.at, counts: s.requests })));
  drawRates($(".origin", node), RUNS, card.samples.map((s) => ({ at: s.at, counts: s.origin_calls })));
  drawExpiry($(".expiry", node), p.expiry);
}

function show(stats, diagnosis, hotKeys) {
  const now = Date.parse(stats.at) / 1000; // the server's clock, which set the deadlines
  showChips($("#instance"), [
    { up: ["Redis up", "good"], down: ["Redis away", "bad"], none: ["no Redis"] }[stats.redis],
    stats.pending_invalidations > 0 && [`${count(stats.pending_invalidations)} invalidations pending`, "warn"],
    [`${count(stats.memory.entries)} entries and ${count(stats.memory.null_entries)} null in ${mebibytes(stats.memory.capacity)}`],
  ]);
  $("#diagnosis").dataset.condition = diagnosis.condition;
  say($("#condition"), diagnosis.condition);
  say($("#summary"), diagnosis.summary);
  say($("#remedy"), diagnosis.remedy);

  for (const p of stats.pipelines) showPipeline(p, now);
  showRows($("#hot-keys"), hotKeys.map((key) => {
    const left = Date.parse(key.expires) / 1000 - now;
    const url = key.url.length > 200 ? key.url.slice(0, 200) + "…" : key.url;
    return [[url], [key.pipeline], [rate(key.rate), "number"], [left > 0 ? duration(left) : "expired", left < 10 ? "number warn" : "number"]];
  }), "No key has had a hit lately.");
  showRows($("#filters"), stats.filters.map((f) => [
    [f.name],
    f.last_error ? ["scan failed: " + f.last_error, "bad"] : f.filtering ? ["filtering", "good"] : ["passing all", "warn"],
    [count(f.ids), "number"],
    [count(f.rejected), "number"],
    [(100 * f.observed_false_positive_rate).toFixed(2) + "%", "number"],
  ]), "There are no filters.");
}

function signOut(message) {
  sessionStorage.removeItem(tokenKey);
  $("main").hidden = $("#sign-out").hidden = $("#offline").hidden = true;
  $("#instance").replaceChildren();
  $("#sign-in").hidden = false;
  say($("#refused"), message);
  $("#token").focus();
}

let round = 0; // a newer poll, or signing out, ends an older one

async function poll() {
  const mine = ++round;
  const [answers, error] = await Promise.all(["stats", "diagnosis", "hotkeys?n=10"].map((route) => call(route)))
    .then((answers) => [answers], (error) => [null, error]);
  if (mine !== round) return;
  if (error instanceof Unauthorized) return signOut(sessionStorage.getItem(tokenKey) ? error.message : "");

  setTimeout(() => mine === round && poll(), 1000);
  $("#offline").hidden = !error;
  $("main").classList.toggle("outdated", Boolean(error));
  if (error) return say($("#offline"), `This instance does not answer (${error.message}). Trying again.`);
  $("#sign-in").hidden = true;
  $("main").hidden = false;
  $("#sign-out").hidden = !sessionStorage.getItem(tokenKey);
  show(...answers);
}

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  const token = $("#token").value.trim();
  $("#token").value = "";
  if (/[^ -~]/.test(token)) return signOut("A token has only ASCII characters.");
  sessionStorage.setItem(tokenKey, token);
  poll();
};
$("#sign-out").onclick = () => {
  round++;
  signOut();
};
poll();
