const SPAN = 60; // seconds in a chart
const GAP = 3; // seconds without a sample, past which nothing is known of the traffic

const OUTCOMES = [
  { label: "hit", color: "green", keys: ["hit"] },
  { label: "stale", color: "yellow", keys: ["stale"] },
  { label: "collapsed", color: "sky", keys: ["collapsed"] },
  { label: "miss", color: "blue", keys: ["miss"] },
  { label: "uncached", color: "grey", keys: ["bypass", "write", "passed"] },
  { label: "refused", color: "purple", keys: ["invalid", "limited", "filtered"] },
  { label: "failed", color: "red", keys: ["failed", "fallback", "unavailable", "canceled"] },
];
const CALLS = [
  { label: "success", color: "blue", keys: ["success"] },
  { label: "failure", color: "red", keys: ["failure"] },
  { label: "timeout", color: "yellow", keys: ["timeout"] },
  { label: "canceled", color: "grey", keys: ["canceled"] },
];

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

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

// runsOf turns samples {at, instance, counts} into unbroken runs of points {at, rates}.
// A run ends where samples are missing, or the counters are another process's.
function runsOf(samples, groups) {
  const runs = [[]];
  samples.slice(1).forEach(({ at, instance, counts }, i) => {
    const before = samples[i], seconds = at - before.at;
    const rates = groups.map(({ keys }) => sum(keys.map((key) => counts[key] - before.counts[key])) / seconds);
    if (seconds > GAP || instance !== before.instance || rates.some((r) => r < 0)) runs.push([]);
    else runs.at(-1).push({ at, rates });
  });
  return runs;
}

// drawRates stacks the rates of groups of counters, up to the time now.
function drawRates(figure, groups, samples, now) {
  const runs = runsOf(samples.filter(({ at }) => now - at <= SPAN), groups);
  const svg = $("svg", figure);
  const { x, y, label } = axes(svg, Math.max(0, ...runs.flat().map((p) => sum(p.rates))));
  for (const run of runs.filter((run) => run.length > 1)) {
    const edge = (layers) => run.map((p) => `${x(1 - (now - p.at) / SPAN)},${y(sum(p.rates.slice(0, layers)))}`);
    groups.forEach(({ color }, i) =>
      svg.append(shape("polygon", { points: [...edge(i + 1), ...edge(i).reverse()].join(" "), fill: `var(--${color})` })));
  }
  label(0, `${SPAN} s ago`, "start");
  label(0.5, `${SPAN / 2} s ago`);
  label(1, "now", "end");

  const latest = runs.at(-1).at(-1);
  showEach($("ul", figure), groups, () => element("li"), (item, group) => {
    item.title = group.keys.join(", ");
    item.style.setProperty("--swatch", `var(--${group.color})`);
    item.replaceChildren(group.label + " ", element("b", now - latest?.at <= GAP ? rate(latest.rates[groups.indexOf(group)]) : "–"));
  });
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
