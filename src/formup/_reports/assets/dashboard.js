
// An address is #STACK/PAGE, where PAGE is one of PAGES or the number of a run.
const main = document.querySelector("main");
const PAUSE = 1000;
const path = (...words) => words.map(encodeURIComponent).join("/");
const link = (text, ...words) => el("a", { href: `#${path(...words)}` }, text);

async function ask(...words) {
  // Not relative to the page's own address, which may hold the token.
  const base = location.origin + location.pathname.replace(/\/?$/, "/");
  const answer = await fetch(`${base}dashboard/${path(...words)}`, { cache: "no-store" });
  const body = await answer.json();
  if (!answer.ok) throw new Error(body.explanation);
  return body;
}

const viewer = new LogViewer((unit) => ask(place().stack, "attempts", unit.attempt));
const runView = new RunView(viewer);
const [trouble, menu, content] = [el("p.status", { hidden: true }), el("div"), el("div")];

function runCells(stack, run) {
  const took = run.ended ? duration(run.ended - run.started) : "";
  return [
    link(`${run.run}: ${run.command}`, stack, run.run),
    ...[status(run.status), when(run.started), took, run.who, tallied(run.summary)],
  ];
}

const RUN_HEADINGS = ["Status", "Started", "Took", "By", "Units"];

function stacksPage(stacks) {
  const rows = stacks.map(({ name, nodes, run }) => [link(name, name), nodes, ...runCells(name, run)]);
  const headings = ["Stack", "Nodes", "Latest run", ...RUN_HEADINGS];
  return card("Stacks", null, table(headings, rows, "Nothing has been applied with this state."));
}

function runPage(timeline) {
  runView.update(timeline);
  return runView.element;
}

const PAGES = {
  timeline: runPage,
  nodes(nodes) {
    const rows = nodes.map(({ name, address, transport, facts, units }) => [
      name,
      address,
      transport,
      [facts.os, facts.osrelease].filter(Boolean).join(" "),
      Object.entries(units).map(([word, count]) => [status(word), ` ${count} `]),
    ]);
    const headings = ["Node", "Address", "Reached by", "System", "Units"];
    return card("Nodes", null, table(headings, rows, "It has no nodes."));
  },
  history(runs, stack) {
    const rows = runs.map((run) => runCells(stack, run));
    return card("History", null, table(["Run", ...RUN_HEADINGS], rows, "It has no runs."));
  },
  logs(units, stack) {
    const rows = units.map((unit) => [
      viewer.link(unit),
      status(unit.status),
      link(String(unit.run), stack, unit.run),
      when(unit.started),
      unit.message,
    ]);
    const headings = ["Unit", "Status", "Run", "Started", ""];
    return card("Logs", soft("of each unit's latest attempt"), table(headings, rows, "Nothing has run."));
  },
};

function place() {
  const [stack, page] = location.hash.slice(1).split("/").map(decodeURIComponent);
  return { stack, page: page || "timeline" };
}

function showMenu({ stack, page }) {
  const tabs = Object.keys(PAGES).map((name) => {
    const tab = link(name[0].toUpperCase() + name.slice(1), stack, name);
    if (name === page) tab.setAttribute("aria-current", "page");
    return tab;
  });
  const trail = el("header", null, link("formup"), stack && [soft("/"), el("b", null, stack)]);
  menu.replaceChildren(trail, stack ? el("nav", null, tabs) : "");
  document.title = stack ? `${stack} · formup` : "formup";
}

let shown = null;
let timer = null;

async function refresh() {
  const { hash } = location;
  const began = performance.now();
  try {
    const { stack, page } = place();
    const isRun = !Object.hasOwn(PAGES, page);
    const data = await (stack ? ask(stack, ...(isRun ? ["runs", page] : [page])) : ask());
    if (hash !== location.hash) return;
    const state = hash + JSON.stringify(data);
    if (state !== shown) {
      shown = state;
      showMenu({ stack, page });
      const element = (stack ? (isRun ? runPage : PAGES[page]) : stacksPage)(data, stack);
      const scrolled = content.querySelector(".table")?.scrollTop;
      if (element !== content.firstChild) content.replaceChildren(element);
      content.querySelector(".table")?.scrollTo(0, scrolled ?? 0);
    }
    await viewer.refresh();
    trouble.hidden = true;
  } catch (error) {
    trouble.textContent = `This page is not up to date: ${error.message}`;
    trouble.hidden = false;
  }
  // A large run is asked for less often, so that watching it does not slow it.
  clearTimeout(timer);
  timer = setTimeout(refresh, Math.max(PAUSE, 10 * (performance.now() - began)));
}

main.replaceChildren(menu, trouble, content);
showMenu({ stack: "" });
addEventListener("hashchange", () => {
  viewer.dialog.close();
  content.replaceChildren();
  shown = null;
  refresh();
});
refresh();
