"use strict";

// Children that are strings become text nodes, and nothing here ever parses markup.
function el(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  const { css = {}, is, ...others } = properties || {};
  element.className = classes.join(" ");
  Object.assign(element, others);
  if (is) element.dataset.is = is;
  for (const [key, value] of Object.entries(css)) element.style.setProperty(key, value);
  for (const child of children.flat(2)) if (child || child === 0) element.append(child);
  return element;
}

function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)}ms`;
  if (seconds < 60) return `${+seconds.toFixed(1)}s`;
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m${two(seconds % 60)}s`;
  return `${Math.floor(seconds / 3600)}h${two((seconds / 60) % 60)}m`;
}

const when = (moment) => new Date(moment * 1000).toLocaleString();
const status = (word) => el("span.status", { is: word }, word);
const soft = (text) => el("span.soft", null, text);

function tallied(summary) {
  return ["done", "failed", "detached", "not_started", "unchanged"]
    .filter((key) => summary?.[key])
    .map((key) => `${summary[key].toLocaleString()} ${key.replace("_", " ")}`)
    .join(", ");
}

function table(headings, rows, otherwise) {
  if (!rows.length) return soft(otherwise);
  const row = (tag, cells) => el("tr", null, cells.map((cell) => el(tag, null, cell)));
  const body = rows.map((cells) => row("td", cells));
  return el("div.table", null, el("table", null, row("th", headings), body));
}

function card(title, aside, ...content) {
  return el("section", null, el("div.head", null, el("h2", null, title), aside), content);
}

// As a terminal would leave it: without colours, and with the last state of a progress bar.
function readable(log) {
  return log
    .replace(/\x1b\[[0-?]*[ -/]?[@-~]/g, "")
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n");
}

const runName = ({ stack, run, rehearsal }) =>
  `${stack}${rehearsal ? " (rehearsal)" : ""}, run ${run.run}`;

const unitName = (unit) =>
  `${unit.action === "delete" ? "teardown of " : ""}${unit.task} on ${unit.node}`;

// `read(unit)` gives the unit as it is now, and its log.
class LogViewer {
  constructor(read) {
    this.read = read;
    this.dialog = document.body.appendChild(el("dialog"));
    this.dialog.onclick = (event) => event.target === this.dialog && this.dialog.close();
  }

  link(unit, text = unitName(unit)) {
    return el("button.link", { onclick: () => this.open(unit) }, text);
  }

  open(unit) {
    this.head = el("div");
    this.text = el("pre", { tabIndex: 0 });
    this.show(unitName(unit), this.head, this.text);
    this.unit = unit;
    this.refresh();
  }

  list(title, units) {
    const rows = units.map((unit) => [this.link(unit), status(unit.status), unit.message]);
    this.show(title, table(["Unit", "Status", ""], rows, "Nothing has run."));
  }

  show(title, ...content) {
    const close = el("button.link", { onclick: () => this.dialog.close() }, "Close");
    this.unit = null;
    this.dialog.replaceChildren(el("div.head", null, el("h2", null, title), close), ...content);
    if (!this.dialog.open) this.dialog.showModal();
  }

  async refresh() {
    const { unit: asked, text } = this;
    if (!this.dialog.open || !asked) return;
    const [unit, log] = await this.read(asked);
    if (asked !== this.unit) return;
    const took = unit.ended && duration(unit.ended - unit.started);
    const facts = [unit.message, took, `run ${unit.run}`, when(unit.started)].filter(Boolean);
    this.head.replaceChildren(status(unit.status), soft(` · ${facts.join(" · ")}`));
    const isAtEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 4;
    const shown = readable(log) || "(no output)";
    if (text.textContent !== shown) text.textContent = shown;
    if (isAtEnd) text.scrollTop = text.scrollHeight;
  }
}
