import { createSvgElement, h } from "../common/dom.js";
import { formatNumber, formatTimestamp, renderTable } from "./components.js";

const SERIES = ["sent", "retried", "failed"];

/** Return a round, even number that is at least `value`, so that the middle tick is an integer. */
function computeAxisMax(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return [2, 4, 6, 8, 10].map((step) => step * magnitude).find((axisMax) => axisMax >= value);
}

/** Plot retries as a line, not as a bar segment: a retried delivery also counts as sent or failed. */
export function renderChart(activity) {
  const { periods } = activity;
  const axisMax = computeAxisMax(Math.max(1, ...periods.map((period) => Math.max(period.sent + period.failed, period.retried))));
  const getHeight = (count) => count && Math.max((count / axisMax) * 100, 1);
  const formatCounts = (counts) => SERIES.map((name) => `${formatNumber(counts[name])} ${name}`).join(", ");
  const bars = periods.map((period, index) => {
    const renderBar = (name, offset) =>
      createSvgElement("rect", { class: name, x: index + 0.15, width: 0.7, y: 100 - offset - getHeight(period[name]),
        height: getHeight(period[name]) });
    return createSvgElement("g", {},
      createSvgElement("title", {}, `${formatTimestamp(period.start)}: ${formatCounts(period)}`),
      renderBar("sent", 0), renderBar("failed", getHeight(period.sent)));
  });
  const points = periods.map((period, index) => `${index + 0.5},${100 - getHeight(period.retried)}`).join(" ");
  const label = `Since ${formatTimestamp(periods[0].start)}: ${formatCounts(activity)}`;
  const plot = createSvgElement("svg",
    { viewBox: `0 0 ${periods.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    createSvgElement("path", { class: "grid", d: [0, 50, 100].map((y) => `M0 ${y}H${periods.length}`).join("") }),
    ...bars,
    ...(activity.retried ? ["line-outline", "retried"] : [])
      .map((name) => createSvgElement("polyline", { class: name, points })));
  const renderAxis = (name, labels) => h("div", { class: name, "aria-hidden": true }, labels.map((text) => h("span", {}, text)));
  return [
    h("div", { class: "row legend" }, SERIES.map((name) =>
      h("span", { class: name }, name === "retried" && activity.estimated && "about ",
        h("b", {}, formatNumber(activity[name])), ` ${name}`))),
    h("div", { class: "chart" },
      renderAxis("y", [axisMax, axisMax / 2, 0].map(formatNumber)), plot,
      renderAxis("x", [formatTimestamp(periods[0].start), formatTimestamp(periods[periods.length >> 1].start), "now"])),
  ];
}

export function renderChartTable({ periods }) {
  const rows = periods.toReversed()
    .map((period) => [formatTimestamp(period.start), ...SERIES.map((name) => formatNumber(period[name]))]);
  return renderTable("Deliveries by period", ["From", "Sent", "Retried", "Failed"], rows);
}
