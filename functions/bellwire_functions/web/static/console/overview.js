import { client } from "../common/client.js";
import { h } from "../common/dom.js";
import { renderChart, renderChartTable } from "./chart.js";
import { createLoader, formatNumber, renderSelect, renderTable } from "./components.js";

const REFRESH_INTERVAL_MS = 10_000;
const RANGES = [[1, "Last hour"], [24, "Last 24 hours"], [168, "Last 7 days"]];

function formatDuration(seconds) {
  const [unit, unitSeconds] = [["d", 86_400], ["h", 3600], ["min", 60]]
    .find(([, unitSeconds]) => seconds >= 2 * unitSeconds) ?? ["s", 1];
  return `${Math.floor(seconds / unitSeconds)} ${unit}`;
}

function renderTiles(status) {
  const renderTile = (name, value, note, variant = "") =>
    h("div", { class: `card tile ${variant}`, role: "group", "aria-label": name }, h("h2", {}, name), h("b", {}, value),
      h("p", {}, note));
  const secondsSinceTick = status.seconds_since_tick;
  const dueCount = status.due + status.entries_due;
  return [
    renderTile("Backlog", formatNumber(dueCount),
      dueCount ? `Oldest due for ${formatDuration(status.backlog_seconds)}` : "Nothing is waiting"),
    renderTile("Scheduled", formatNumber(status.scheduled + status.entries_scheduled),
      `Deliveries ${formatNumber(status.scheduled)} · entries ${formatNumber(status.entries_scheduled)}`),
    renderTile("Last tick", secondsSinceTick === null ? "Never" : `${formatDuration(secondsSinceTick)} ago`, "Runs every minute"),
    renderTile("Dead letters", formatNumber(status.dead_letters), `${formatNumber(status.retrying)} retrying`,
      status.dead_letters ? "danger" : ""),
  ];
}

function renderQueueTable({ lanes: queues }) {
  const renderCount = (value) => h("span", { class: value ? null : "muted" }, formatNumber(value));
  return renderTable("Backlog by lane", ["Lane", "Due", "Oldest", "Retrying", "Scheduled"], queues.map((queue) => [
    queue.lane, renderCount(queue.due), queue.due ? formatDuration(queue.oldest_seconds) : h("span", { class: "muted" }, "–"),
    renderCount(queue.retrying), renderCount(queue.scheduled),
  ]));
}

export function renderOverviewScreen({ signal }) {
  const [errorMessage, loadData] = createLoader();
  const [tileContainer, chartContainer, periodContainer, queueContainer] =
    ["tiles", "stack", "table-container", "table-container"].map((className) => h("div", { class: className }));
  const problemNotice = h("p", { class: "notice", role: "status" });
  const rangeSelect = renderSelect({ "aria-label": "Period", onchange: refreshOverview }, RANGES);
  const content = h("div", { class: "stack", hidden: true }, problemNotice, tileContainer,
    h("section", { class: "card stack" },
      h("div", { class: "row space-between" }, h("h2", {}, "Deliveries"), rangeSelect), chartContainer,
      h("details", {}, h("summary", {}, "Show as a table"), periodContainer)),
    h("section", { class: "card stack" }, h("h2", {}, "Lanes"), queueContainer));

  /** Skip the update while `container` has the focus, which a keyboard user would lose. */
  const replaceUnlessFocused = (container, table) =>
    container.contains(document.activeElement) || container.replaceChildren(table);

  function refreshOverview() {
    const paths = ["status", `activity?hours=${rangeSelect.value}`];
    return loadData(() => Promise.all(paths.map((path) => client.request("GET", `/v1/ops/${path}`))), ([status, activity]) => {
      const problemText = status.problems.join(" ");
      if (problemNotice.textContent !== problemText) problemNotice.textContent = problemText;
      tileContainer.replaceChildren(...renderTiles(status));
      chartContainer.replaceChildren(...renderChart(activity));
      replaceUnlessFocused(periodContainer, renderChartTable(activity));
      replaceUnlessFocused(queueContainer, renderQueueTable(status));
      content.hidden = false;
    });
  }

  async function pollOverview() {
    if (signal.aborted) return;
    if (!document.hidden || content.hidden) await refreshOverview();
    setTimeout(pollOverview, REFRESH_INTERVAL_MS);
  }

  pollOverview();
  return [errorMessage, content];
}
