// The list of pending alerts, and the alert card that toasts and the Reminders page share.

import { client } from "../common/client.js";
import { followLink, h, renderIcon, sanitizeLink } from "../common/dom.js";
import { capitalize } from "../common/format.js";
import { KIND_LABELS, formatDayAndTime, getDistinctMessage, isJobOrPrompt } from "./format.js";
import { PagedList } from "./paged-list.js";

const SNOOZE_MINUTES = [5, 10, 30];
const KIND_ICONS = { reminder: "bell", timer: "timer", job: "play", prompt: "message" };
const PILL_VARIANTS = { succeeded: "success", failed: "danger", missed: "warning" };

export const pendingAlerts = new PagedList("/v1/schedule/alerts?limit=50");
for (const type of ["open", "alert"]) client.addEventListener(type, () => pendingAlerts.load());

export const getAlertKey = (alert) => `${alert.entry_id} ${alert.occurrence_at}`;
export const renderKindIcon = (kind) => h("span", { class: "icon-circle" }, renderIcon(KIND_ICONS[kind]));
export const renderPill = (status) => h("span", { class: `pill ${PILL_VARIANTS[status] ?? ""}` }, capitalize(status));

/** Send `action` with `occurrence_at`, so that a stale button cannot act on a newer alert. */
async function submitAlertAction(button, alert, action, body) {
  const card = button.closest(".item");
  if (card.ariaBusy) return;
  card.ariaBusy = "true";
  try {
    const path = `/v1/schedule/${alert.entry_id}/${action}`;
    await client.request("POST", path, { occurrence_at: alert.occurrence_at, ...body });
    await pendingAlerts.load();
  } catch (error) {
    card.querySelector(".error").textContent = error.detail;
  }
  card.ariaBusy = null;
}

function renderActions(alert, entryLink) {
  const renderButton = (text, props, handleClick) =>
    h("button", { "data-key": `${getAlertKey(alert)} ${text}`, onclick: (event) => handleClick(event.target), ...props }, text);
  const dismissAlert = (target) => submitAlertAction(target, alert, "done");
  if (isJobOrPrompt(alert)) {
    const openAlert = async (target) => {
      // Dismissing removes the button from the DOM, and following the link may unload the page.
      const { host } = target.getRootNode();
      await dismissAlert(target);
      followLink(sanitizeLink(alert.link) ?? entryLink, host.isConnected ? host : document);
    };
    return [renderButton("Open", { class: "primary" }, openAlert), renderButton("Dismiss", {}, dismissAlert)];
  }
  const renderSnoozeButton = (minutes) =>
    renderButton(minutes, { "aria-label": `Snooze ${minutes} min` }, (target) =>
      submitAlertAction(target, alert, "snooze", { minutes }));
  const renderLabel = (text) => h("span", { class: "muted", "aria-hidden": true }, text);
  return [
    renderButton("Done", { class: "primary" }, dismissAlert),
    h("span", { class: "snooze" }, renderLabel("Snooze"), SNOOZE_MINUTES.map(renderSnoozeButton), renderLabel("min")),
  ];
}

/** Render `alert`. `remindersUrl` is the URL of the Reminders page. */
export function renderAlertCard(alert, remindersUrl) {
  const text = alert.summary ?? getDistinctMessage(alert);
  const occurrenceTime = formatDayAndTime(new Date(alert.occurrence_at), client.getServerTime());
  return h("div", { class: "item alert", role: "group", "aria-label": alert.title },
    renderKindIcon(alert.kind),
    h("div", { class: "content" },
      h("p", { class: "title" }, alert.title),
      text && h("p", { class: "text" }, text),
      h("p", { class: "metadata" },
        `${KIND_LABELS[alert.kind]} · ${occurrenceTime}`, isJobOrPrompt(alert) && renderPill(alert.outcome),
        alert.late && renderPill("late")),
      h("p", { class: "error", role: "alert" })),
    h("div", { class: "actions" }, renderActions(alert, `${remindersUrl}#entry=${alert.entry_id}`)));
}
