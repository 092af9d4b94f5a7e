// Keys are clients' text, so everything is built from nodes and nothing from markup.

const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const count = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const rate = (n) => count(n < 10 ? Math.round(n * 10) / 10 : Math.round(n));
const mebibytes = (bytes) => count(Math.round(bytes / 2 ** 20 * 10) / 10) + " MiB";
const unixSeconds = (time) => Date.parse(time) / 1000;

function duration(seconds, space = " ") {
  if (seconds < 60) return Math.round(seconds) + space + "s";
  if (seconds < 3600) return Math.round(seconds / 60) + space + (space ? "min" : "m");
  return Math.round(seconds / 360) / 10 + space + "h";
}

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// fromTemplate names the copy's controls after its subject, so that no two sound alike.
function fromTemplate(id, subject) {
  const node = $(id).content.firstElementChild.cloneNode(true);
  for (const control of $$("[data-label]", node)) control.ariaLabel = `${control.dataset.label} ${subject}`;
  return node;
}

// say leaves unchanged text alone, so that a selection lasts and a screen reader is quiet.
function say(node, text = "", tone = "") {
  if (node.textContent !== text) node.textContent = text;
  for (const name of ["good", "warn", "bad"]) node.classList.toggle(name, name === tone);
}

// showEach gives parent one child for each item. It keeps the children that it has, and so the focus.
function showEach(parent, items, create, update) {
  while (parent.children.length > items.length) parent.lastElementChild.remove();
  items.forEach((item, i) => update(parent.children[i] ?? parent.appendChild(create()), item));
}

// paused reports, and shows, that text in node is selected and must not move.
function paused(node) {
  const selection = getSelection();
  return node.classList.toggle("paused", !selection.isCollapsed && node.contains(selection.anchorNode));
}

// A chip is [text, tone]; a false one is left out.
function showChips(node, chips) {
  showEach(node, chips.filter(Boolean), () => element("span"), (chip, [text, tone]) => say(chip, text, tone));
}

// showRows has fill write each item into a row's cells, which have the classes given.
function showRows(table, classes, items, fill, whenEmpty) {
  if (paused(table)) return;
  const newRow = () => {
    const row = element("tr");
    row.append(...classes.map((className) => element("td", "", className)));
    return row;
  };
  showEach(table.tBodies[0], items, newRow, (row, item) => fill(row.cells, item));
  const foot = table.createTFoot().rows[0]?.cells[0] ?? table.tFoot.insertRow().appendChild(element("td", whenEmpty, "muted"));
  foot.colSpan = classes.length;
  table.tFoot.hidden = items.length > 0;
}
