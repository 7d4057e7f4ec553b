import { client } from "../common/client.js";
import { h, renderEmptyState, renderField } from "../common/dom.js";
import { createLoader, formatNumber, formatTimestamp, renderForm } from "./components.js";

const FILTERS = [
  ["type", "Type", "Any"], ["user_id", "User", "Any"], ["channel", "Channel", "Any"],
  ["error", "Error contains", "Any"], ["since", "Since", "Such as 2h"],
];

/** Follow the replay cursor to the end, because each request handles a bounded batch. Return the totals. */
async function replayAll(filter, dryRun, reportProgress) {
  const totals = { matched: 0, replayed: 0, skipped: {} };
  let cursor;
  do {
    const batch = await client.request("POST", "/v1/ops/replay", { ...filter, dry_run: dryRun, cursor });
    totals.matched += batch.matched;
    totals.replayed += batch.replayed;
    for (const [reason, count] of Object.entries(batch.skipped)) totals.skipped[reason] = (totals.skipped[reason] ?? 0) + count;
    reportProgress(`${formatNumber(totals.matched)} so far…`);
    cursor = batch.next;
  } while (cursor);
  return totals;
}

function formatTotals({ matched, replayed, skipped }, replayLabel, skipLabel) {
  const reasons = Object.entries(skipped).map(([reason, count]) => `${formatNumber(count)} ${reason}`).join(", ");
  return `${replayLabel} ${formatNumber(replayed)} of ${formatNumber(matched)}.${reasons && ` ${skipLabel} as stale: ${reasons}.`}`;
}

/** Show the result of a dry run, and replay only after confirmation. */
function openReplayDialog(filter, onReplayed) {
  const [errorMessage, loadData] = createLoader();
  const status = h("p", { role: "status" }, "Counting…");
  const setStatus = (text) => (status.textContent = text);
  const closeButton = h("button", { onclick: () => dialog.close() }, "Cancel");
  const confirmButton = h("button", { class: "primary", disabled: true, onclick: runReplay }, "Replay now");
  const dialog = h("dialog", { "aria-label": "Replay", onclose: () => dialog.remove() },
    h("div", { class: "stack" },
      h("h2", {}, "Replay dead letters"), status,
      h("p", { class: "muted small" }, "Pushes go only to the devices that failed. Jobs and webhooks are called again."),
      errorMessage, h("div", { class: "row end" }, closeButton, confirmButton)));

  function runReplay() {
    confirmButton.hidden = true;
    closeButton.textContent = "Close";
    closeButton.focus();
    setStatus("Replaying…");
    loadData(() => replayAll(filter, false, setStatus).finally(onReplayed),
      (totals) => setStatus(formatTotals(totals, "Replayed", "Skipped")));
  }

  document.body.append(dialog);
  dialog.showModal();
  loadData(() => replayAll(filter, true, setStatus), (totals) => {
    setStatus(formatTotals(totals, "Would replay", "Would skip"));
    confirmButton.disabled = !totals.replayed;
  });
}

export function renderDeadLettersScreen() {
  const [errorMessage, loadData] = createLoader();
  const list = h("ul", { class: "dead-letters" });
  const moreButton = h("button", { hidden: true }, "Show more");
  const results = h("div", { class: "card stack", hidden: true });
  const filterForm = renderForm({ class: "card filters" }, applyFilter,
    FILTERS.map(([name, label, placeholder]) => renderField(label, h("input", { name, placeholder, autocapitalize: "none" }))),
    h("button", {}, "Filter"));

  function renderDeadLetter({ notification_id: id, user_id, type, lane, failed_at, error, stale }) {
    const onclick = () => openReplayDialog({ ids: [id], channel: lane }, applyFilter);
    return h("li", {},
      h("div", {},
        h("p", {}, h("a", { href: `#explain?notification_id=${id}` }, `#${id}`), " ", h("b", {}, type), ` for ${user_id}`),
        h("p", { class: "small" }, error),
        h("p", { class: "muted small" }, `${lane} · ${formatTimestamp(failed_at)}`)),
      // This button names the id, which a single-attempt call requires.
      stale && stale !== "single attempt" ? h("span", { class: "pill" }, stale) : h("button", { onclick, "aria-label": `Replay #${id}` }, "Replay"));
  }

  function appendPage({ items, next }) {
    list.append(...items.map(renderDeadLetter));
    moreButton.hidden = !next;
    moreButton.onclick = () => loadData(() => client.fetchPage(next), appendPage);
  }

  function applyFilter() {
    const filter = Object.fromEntries([...new FormData(filterForm)].filter(([, value]) => value.trim()));
    const hasFilter = Object.keys(filter).length > 0;
    results.hidden = true;
    loadData(() => client.fetchPage(`/v1/ops/dead-letters?${new URLSearchParams(filter)}`), (page) => {
      const replayAllButton = h("button", { class: "primary", onclick: () => openReplayDialog(filter, applyFilter) },
        hasFilter ? "Replay these…" : "Replay all…");
      const emptyState = renderEmptyState("check", "No dead letters",
        hasFilter ? "None matches this filter." : "A delivery that fails for good is kept here.");
      list.replaceChildren();
      appendPage(page);
      const header = h("div", { class: "row space-between" }, h("h2", {}, "Newest first"), replayAllButton);
      results.replaceChildren(...(page.items.length ? [header, list, moreButton] : [emptyState]));
      results.hidden = false;
    });
  }

  applyFilter();
  return [filterForm, errorMessage, results];
}
