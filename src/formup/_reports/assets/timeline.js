
// Red is left for failures.
const COLOURS = [
  "#3b6fc9", "#1f8a70", "#8a56bd", "#b8700f", "#237f9c", "#6b7f1f", "#b04f94", "#5d6b8a",
];
const DENSE = 18;
const HEIGHT = 480;

// A run. It keeps its zoom and its scroll position when it is given a later state.
class RunView {
  constructor(viewer) {
    this.viewer = viewer;
    this.chart = el("div.chart");
    const oninput = () => this.draw();
    this.zoom = el("input", { type: "range", min: 0, max: 6, step: 0.5, value: 0, oninput });
    [this.above, this.legend, this.below] = [el("div"), el("div.legend"), el("div")];
    const zoom = el("label.soft", null, "Zoom", this.zoom);
    const timeline = card("Timeline", zoom, this.chart, this.legend);
    this.element = el("div", null, this.above, timeline, this.below);
  }

  update(timeline) {
    this.timeline = timeline;
    this.spans = new Map(timeline.spans.map((span) => [span.attempt, span]));
    this.tasks = grouped(timeline.spans, "task", Object.keys(timeline.planned));
    this.colours = new Map([...this.tasks.keys()].map((t, n) => [t, COLOURS[n % COLOURS.length]]));
    this.path = timeline.critical_path.map((attempt) => this.spans.get(attempt));
    this.above.replaceChildren(...this.heading(), this.problems());
    this.legend.replaceChildren(...this.keys());
    this.below.replaceChildren(this.stalls(), this.criticalPath());
    this.draw();
  }

  heading() {
    const { run, seconds } = this.timeline;
    const facts = [`${run.command} by ${run.who}`, when(run.started), duration(seconds)];
    return [
      el("header", null, el("h1", null, runName(this.timeline)), status(run.status)),
      el("p.soft", null, [...facts, tallied(run.summary)].filter(Boolean).join(" · ")),
    ];
  }

  problems() {
    const rows = [
      ...this.timeline.problems.map((problem) => ["", status("failed"), problem]),
      ...this.timeline.spans
        .filter((span) => !["done", "running"].includes(span.status))
        .map((span) => [this.viewer.link(span), status(span.status), span.message]),
    ];
    if (!rows.length) return "";
    const section = card("What went wrong", null, table(["Unit", "Status", ""], rows));
    section.classList.add("wrong");
    return section;
  }

  keys() {
    const { planned, run } = this.timeline;
    const tasks = [...this.tasks].filter(([, spans]) => spans.length || run.status !== "done");
    const keys = tasks.map(([task, spans]) => {
      const done = spans.filter((span) => span.status === "done").length;
      const all = run.status === "done" || !Object.hasOwn(planned, task) ? 0 : planned[task];
      return el(
        "button",
        { onclick: () => this.viewer.list(task, spans) },
        el("i", { css: { "--colour": this.colours.get(task) } }),
        task,
        soft(` ${done}/${Math.max(all, spans.length)}`),
      );
    });
    const idle = el("span.soft", null, el("i.gap"), "waiting for other nodes");
    return [...keys, idle, el("span.soft", null, el("i.critical"), "on the critical path")];
  }

  draw() {
    const { hosts, spans, seconds } = this.timeline;
    const zoom = 2 ** this.zoom.value;
    const whole = Math.max(seconds, 0.001);
    const share = (time) => `${(100 * time) / whole}%`;
    const pixels = Math.min(innerWidth, 1280) * zoom - 215;
    const critical = new Set(this.path);
    const isDense = hosts.length > DENSE;
    const bar = (span, isNamed) =>
      el(
        critical.has(span) ? "button.bar.critical" : "button.bar",
        {
          is: span.status,
          title: `${unitName(span)}: ${span.status}, ${duration(span.end - span.start)}`,
          onclick: () => this.viewer.open(span),
          css: {
            left: share(span.start),
            width: share(span.end - span.start),
            "--colour": this.colours.get(span.task),
          },
        },
        isNamed && labelFor(span.task, ((span.end - span.start) / whole) * pixels),
      );
    const gap = (wait) =>
      el("span.gap", {
        title: `waited ${duration(wait.end - wait.start)} for ${wait.barrier}`,
        css: { left: share(wait.start), width: share(wait.end - wait.start) },
      });
    const lane = (tag, name, ...content) => el(tag, null, name, el("div.track", null, ...content));
    const lanes = [...grouped(spans, "host", hosts)].map(([host, its]) => {
      const name = el("button.name", { title: host, onclick: () => this.viewer.list(host, its) }, host);
      const gaps = its.flatMap((span) => span.waits).map(gap);
      return lane("div.lane", name, gaps, its.map((span) => bar(span, !isDense)));
    });
    const tick = tickFor(whole / zoom);
    const marks = Array.from({ length: Math.ceil((whole - tick / 3) / tick) }, (_, n) =>
      el("span", { css: { left: share(n * tick) } }, n ? duration(n * tick) : "0"),
    );
    const top = el(
      "div.top",
      null,
      lane("div.lane.axis", el("span.name"), marks),
      lane("div.lane", el("span.name", null, "critical path"), this.path.map((s) => bar(s, true))),
    );
    // However many nodes there are, all are in view until one zooms in.
    const row = isDense ? Math.min(14, (HEIGHT * zoom) / hosts.length) : 26;
    this.chart.classList.toggle("tiny", row < 10);
    const css = { "--row": `${row}px`, width: `${100 * zoom}%`, "--tick": share(tick) };
    this.chart.classList.toggle("dense", isDense);
    this.chart.replaceChildren(spans.length ? el("div", { css }, top, lanes) : soft("Nothing ran."));
  }

  criticalPath() {
    const rows = this.path.map((span) => [
      this.viewer.link(span),
      duration(span.start),
      duration(span.end - span.start),
      span.waits.at(-1)?.barrier,
    ]);
    const headings = ["Unit", "Began at", "Took", "Waited for"];
    const note = soft("the chain that decided how long it took");
    return card("Critical path", note, table(headings, rows, "Nothing ran."));
  }

  stalls() {
    const rows = this.timeline.stalls.map((stall) => [
      stall.barrier,
      stall.nodes,
      duration(stall.seconds),
      duration(stall.longest),
      this.viewer.link(this.spans.get(stall.released_by)),
    ]);
    const headings = ["Waiting for", "Nodes", "Lost", "Longest", "Ended by"];
    const content = table(headings, rows, "No node waited for another.");
    return card("Time lost at barriers", soft("summed over the idle nodes"), content);
  }
}

function grouped(spans, field, first) {
  const groups = new Map(first.map((name) => [name, []]));
  for (const span of spans) {
    if (!groups.has(span[field])) groups.set(span[field], []);
    groups.get(span[field]).push(span);
  }
  return groups;
}

// A member of a group may go by its own name, if the whole does not fit.
function labelFor(task, pixels) {
  return [task, task.split(".").at(-1)].find((text) => 6.4 * text.length + 6 < pixels);
}

function tickFor(seconds) {
  const small = [0.001, 0.01, 0.1, 1].flatMap((unit) => [unit, 2 * unit, 5 * unit]);
  const usual = [...small, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];
  return usual.find((tick) => seconds / tick <= 10) ?? 3600 * Math.ceil(seconds / 36000);
}
