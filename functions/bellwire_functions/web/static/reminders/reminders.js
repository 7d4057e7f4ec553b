// <bellwire-reminders>: pending alerts, upcoming entries and past entries. The fragment `#entry=ID` selects one entry.

import { client } from "../common/client.js";
import { BellwireElement, h, loadStyleSheet, renderEmptyState, renderIcon } from "../common/dom.js";
import { TIME_ZONE, capitalize, formatTime } from "../common/format.js";
import { pendingAlerts, renderAlertCard, renderKindIcon, renderPill } from "./alert-card.js";
import { openCancelDialog, openEntryDialog } from "./dialogs.js";
import {
  KIND_LABELS, formatCountdown, formatDay, formatDayAndTime, formatPastPeriod, formatRepeat, getDistinctMessage, isJobOrPrompt,
} from "./format.js";
import { PagedList, updateChildren } from "./paged-list.js";

const sheets = await Promise.all(["reminders/item.css", "reminders/reminders.css"].map(loadStyleSheet));
const PAGE_SIZE = 20;
// Polling is required: the stream has events for alerts, but not for entries that other clients create.
const REFRESH_INTERVAL_MS = 30_000;
const VIEWS = {
  upcoming: { formatGroup: formatDay, empty: ["calendar", "Nothing is coming up", "Set a reminder or start a timer."] },
  past: { formatGroup: formatPastPeriod, empty: ["clock", "Nothing here yet", "Finished and cancelled entries are kept here."] },
};

const getListTime = (entry) => new Date((entry.status !== "scheduled" && entry.snoozed_until) || entry.due_at);
const isUpcoming = (entry) => entry.status === "scheduled" || entry.snoozed_until !== null;
const renderGroup = (title, rows, className = "") =>
  h("section", { class: className, "aria-label": title }, h("h2", {}, title), h("div", { class: "card list" }, rows));

function renderMoreButton(pagedList, text) {
  return pagedList.next && h("button", { class: "more", "data-key": text, onclick: () => pagedList.loadNextPage() }, text);
}

class RemindersElement extends BellwireElement {
  #view = "upcoming";
  #listsByView = {};
  #selected = null;
  #toolbar = h("div", { class: "bar" });
  #topGroups = h("div", { class: "groups", tabindex: -1 });
  #entryGroups = h("div", { class: "groups", tabindex: -1 });
  #liveRegion = h("p", { class: "visually-hidden", role: "status" });

  constructor() {
    super(...sheets);
    for (const view of Object.keys(VIEWS)) {
      this.#listsByView[view] = new PagedList(`/v1/schedule?view=${view}&limit=${PAGE_SIZE}`);
      this.#listsByView[view].addEventListener("change", () => this.#render());
    }
    this.shadowRoot.append(this.#topGroups, this.#toolbar, this.#entryGroups, this.#liveRegion);
  }

  connectedCallback() {
    this.addListener(pendingAlerts, "change", () => this.#loadEntries());
    this.addListener(window, "focus", () => this.#loadEntries());
    this.addListener(window, "hashchange", () => this.#focusSelected());
    this.setInterval(REFRESH_INTERVAL_MS, () => document.hidden || this.#loadEntries());
    this.setInterval(500, () => this.#updateCountdowns());
    this.#render();
    this.#focusSelected();
    pendingAlerts.load();
  }

  #loadEntries() {
    return Promise.all([this.#listsByView[this.#view].load(), this.#loadSelected()]);
  }

  async #loadSelected() {
    const id = new URLSearchParams(location.hash.slice(1)).get("entry");
    const path = `/v1/schedule/${encodeURIComponent(id)}`;
    this.#selected = id && await Promise.all([client.request("GET", path), client.request("GET", `${path}/firings?limit=1`)])
      .then(([entry, [firing]]) => ({ entry, firing }), (error) => ({ error }));
    this.#render();
  }

  async #focusSelected() {
    await this.#loadSelected();
    if (this.#selected) this.#topGroups.focus();
  }

  async #applyDialogResult(entryPromise, announcement) {
    const entry = await entryPromise;
    if (!entry) return;
    this.#liveRegion.textContent = `${announcement}: ${entry.title}, ${entry.summary}.`;
    if (isUpcoming(entry)) this.#view = "upcoming";
    await pendingAlerts.load();
  }

  #render() {
    const alertCards = pendingAlerts.items?.map((alert) => renderAlertCard(alert, location.pathname)) ?? [];
    updateChildren(this.#topGroups,
      this.#selected && this.#renderSelected(),
      alertCards.length && renderGroup("What rang", alertCards, "pending-alerts"),
      renderMoreButton(pendingAlerts, "Show more alerts"));
    updateChildren(this.#toolbar, this.#renderToolbar());
    updateChildren(this.#entryGroups, this.#renderEntries());
  }

  #renderToolbar() {
    const renderTab = (view) => {
      const onclick = () => {
        this.#view = view;
        this.#loadEntries();
      };
      return h("button", { "aria-pressed": view === this.#view, "data-key": view, onclick }, capitalize(view));
    };
    const requestPermission = () => Notification.requestPermission().then(() => this.#render());
    const createEntry = () => this.#applyDialogResult(openEntryDialog(this.shadowRoot), "Saved");
    return [
      h("div", { class: "views", role: "group", "aria-label": "View" }, Object.keys(VIEWS).map(renderTab)),
      globalThis.Notification?.permission === "default" &&
        h("button", { class: "subtle request-permission", "data-key": "request-permission",
          onclick: requestPermission }, renderIcon("bell"), "Allow notifications"),
      h("button", { class: "primary", "data-key": "new", onclick: createEntry }, renderIcon("plus"), "New"),
    ];
  }

  #renderSelected() {
    const { entry, firing, error } = this.#selected;
    if (error) return h("p", { class: "error", role: "alert" }, error.detail);
    const outcome = firing?.outcome && isJobOrPrompt(entry) &&
      h("p", { class: "outcome" }, renderPill(firing.outcome), " ", firing.summary);
    return renderGroup("Selected", [this.#renderRow(entry, true), outcome], "selected");
  }

  #renderEntries() {
    const pagedList = this.#listsByView[this.#view];
    const { items, error } = pagedList;
    const view = VIEWS[this.#view];
    const errorMessage = error && h("p", { class: "error", role: "alert" }, error.detail);
    if (!items) return [errorMessage || h("p", { class: "empty muted" }, "Loading…")];
    if (!items.length) return [errorMessage, h("div", { class: "card" }, renderEmptyState(...view.empty))];
    const groups = Map.groupBy(items, (entry) => view.formatGroup(getListTime(entry), client.getServerTime()));
    const showDate = this.#view === "past";
    return [
      errorMessage,
      ...[...groups].map(([title, entries]) => renderGroup(title, entries.map((entry) => this.#renderRow(entry, showDate)))),
      renderMoreButton(pagedList, "Show more"),
    ];
  }

  #renderRow(entry, showDate) {
    const [listTime, now, text] = [getListTime(entry), client.getServerTime(), getDistinctMessage(entry)];
    const metadata = [showDate ? formatDayAndTime(listTime, now) : formatTime(listTime), KIND_LABELS[entry.kind]];
    if (entry.repeat) metadata.push(formatRepeat(entry.repeat));
    if (entry.repeat && entry.time_zone !== TIME_ZONE && entry.time_zone) metadata.push(entry.time_zone);
    const showSeconds = entry.kind === "timer";
    const renderIconButton = (name, iconName, openDialog, announcement) => h("button", {
      class: "subtle", title: name, "aria-label": `${name} ${entry.title}`, "data-key": `${name} ${entry.id}`,
      onclick: () => this.#applyDialogResult(openDialog(this.shadowRoot, this.#getLatestEntry(entry)), announcement),
    }, renderIcon(iconName));
    return h("div", { class: "item entry", role: "group", "aria-label": entry.title },
      renderKindIcon(entry.kind),
      h("div", { class: "content" },
        h("p", { class: "title" }, entry.title),
        text && h("p", { class: "text" }, text),
        h("p", { class: "metadata" }, metadata.join(" · "), entry.snoozed_until && renderPill("snoozed")),
        entry.status === "scheduled" && entry.notes.map((note) => h("p", { class: "note" }, note))),
      h("div", { class: "entry-controls" },
        isUpcoming(entry)
          ? h("time", { role: "timer", datetime: listTime.toISOString(), "data-show-seconds": showSeconds },
            formatCountdown(listTime, now, showSeconds))
          : renderPill(entry.status),
        entry.status !== "cancelled" && renderIconButton("Edit", "edit", openEntryDialog, "Saved"),
        isUpcoming(entry) && renderIconButton("Cancel", "x", openCancelDialog, "Cancelled")));
  }

  /** Return the latest copy of `renderedEntry`. An unchanged row is not re-rendered, so its closure can be stale. */
  #getLatestEntry(renderedEntry) {
    const loadedEntries = [this.#selected?.entry, ...(this.#listsByView[this.#view].items ?? [])];
    return loadedEntries.find((entry) => entry?.id === renderedEntry.id) ?? renderedEntry;
  }

  #updateCountdowns() {
    for (const time of this.shadowRoot.querySelectorAll("time")) {
      time.textContent = formatCountdown(new Date(time.dateTime), client.getServerTime(), "showSeconds" in time.dataset);
    }
  }
}

customElements.define("bellwire-reminders", RemindersElement);
