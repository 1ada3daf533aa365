
const { timeline, logs } = JSON.parse(document.getElementById("data").textContent);
const view = new RunView(new LogViewer((unit) => [unit, logs[unit.attempt] ?? ""]));
view.update(timeline);
document.title = `${runName(timeline)}: ${timeline.run.status}`;
document.querySelector("main").replaceChildren(view.element);
