import { client } from "../common/client.js";
import { BellwireElement, formatRelativeTime, h, loadStyleSheet, renderEmptyState } from "../common/dom.js";
import { openItem, renderItemIcon, renderItemText } from "./items.js";

const PAGE_SIZE = 25;
const MAX_PAGE_SIZE = 200;
const sheets = await Promise.all(["inbox/items.css", "inbox/inbox.css"].map(loadStyleSheet));
const connectedInboxes = new Set();

export function isInboxVisible() {
  return [...connectedInboxes].some((inbox) => inbox.checkVisibility());
}

/** Fetch the newest `count` items. `hasMore` is true if older items exist. */
async function fetchNewestItems(count) {
  const items = [];
  let nextPath = `/v1/notifications?limit=${Math.min(count, MAX_PAGE_SIZE)}`;
  while (nextPath && items.length < count) {
    const page = await client.fetchPage(nextPath);
    items.push(...page.items);
    nextPath = page.next;
  }
  return { items: items.slice(0, count), hasMore: Boolean(nextPath) || items.length > count };
}

/**
 * The inbox list. Every event refetches the displayed items, which handles replacements, cancellations and late commits.
 * An item that this element marked seen keeps its unread style until it is opened or the element is hidden.
 */
class InboxElement extends BellwireElement {
  #itemLimit = PAGE_SIZE;
  #items = [];
  #rowsById = new Map();
  #newlySeenIds = new Set();
  #isStale = false;
  #refreshPromise = null;
  #visibilityObserver = new IntersectionObserver(() => this.#handleVisibilityChange());
  #list = h("ul", { "aria-label": "Notifications" });
  #loadingMessage = h("p", { class: "loading muted", role: "status" }, "Loading…");
  #emptyState = renderEmptyState("inbox", "Nothing here yet", "Notifications appear here as they arrive.");
  #moreButton = h("button", { class: "more", hidden: true, onclick: () => this.#loadOlderItems() }, "Show older");
  #markAllButton = h("button", { class: "more", hidden: true, onclick: () => this.#markAllSeen() }, "Mark all as read");
  #errorMessage = h("div", { class: "error row", role: "alert" });
  #card = h("div", { class: "card" }, this.#loadingMessage, this.#list, this.#emptyState);

  constructor() {
    super(...sheets);
    this.#emptyState.hidden = true;
    this.shadowRoot.append(this.#errorMessage, this.#card, this.#moreButton, this.#markAllButton);
  }

  connectedCallback() {
    connectedInboxes.add(this);
    this.#visibilityObserver.observe(this);
    for (const type of ["open", "notification", "unread"]) this.addListener(client, type, () => this.#refreshItems());
    this.addListener(document, "visibilitychange", () => this.#handleVisibilityChange());
    this.setInterval(15_000, () => this.#updateTimestamps());
    this.#refreshItems();
  }

  disconnectedCallback() {
    super.disconnectedCallback();
    connectedInboxes.delete(this);
    this.#visibilityObserver.disconnect();
    this.#newlySeenIds.clear();
  }

  #handleVisibilityChange() {
    if (this.checkVisibility()) this.#refreshItems();
    else this.#newlySeenIds.clear();
  }

  /** Run one fetch at a time. Calls during a fetch are coalesced into one further fetch. */
  #refreshItems() {
    this.#isStale = true;
    return (this.#refreshPromise ??= this.#runRefreshLoop());
  }

  async #runRefreshLoop() {
    while (this.#isStale) {
      this.#isStale = false;
      try {
        this.#render(await fetchNewestItems(this.#itemLimit));
        await this.#markSeen();
        this.#errorMessage.replaceChildren();
      } catch (error) {
        this.#renderError(error);
      }
    }
    this.#refreshPromise = null;
  }

  async #markSeen() {
    if (document.hidden || !this.checkVisibility()) return;
    // A timestamp would also cover an item that committed after the fetch and was never displayed.
    const ids = this.#items.filter((item) => !item.read).map((item) => item.id);
    for (const id of ids) this.#newlySeenIds.add(id);
    while (ids.length) await client.request("POST", "/v1/notifications/seen", { ids: ids.splice(0, MAX_PAGE_SIZE) });
  }

  #markAllSeen() {
    this.#moreButton.focus();
    client.request("POST", "/v1/notifications/seen").catch((error) => this.#renderError(error));
  }

  async #loadOlderItems() {
    const previousCount = this.#items.length;
    this.#itemLimit = previousCount + PAGE_SIZE;
    await this.#refreshItems();
    this.#list.children[previousCount]?.firstChild.focus();
  }

  #render({ items, hasMore }) {
    this.#items = items;
    // Reuse rows in place: reinserting a node drops its focus and any click in progress.
    const rows = new Map(items.map((item) => [item.id, this.#rowsById.get(item.id) ?? this.#renderRow(item)]));
    for (const [id, row] of this.#rowsById) if (!rows.has(id)) row.remove();
    this.#rowsById = rows;
    items.forEach((item, index) => {
      const [row, currentRow] = [rows.get(item.id), this.#list.children[index] ?? null];
      if (row !== currentRow) this.#list.insertBefore(row, currentRow);
      row.classList.toggle("unread", !item.read || this.#newlySeenIds.has(item.id));
      row.querySelector(".visually-hidden").hidden = !row.matches(".unread");
    });
    this.#updateTimestamps();
    this.#loadingMessage.hidden = true;
    this.#card.hidden = false;
    this.#emptyState.hidden = items.length > 0;
    this.#moreButton.hidden = !hasMore;
    this.#markAllButton.hidden = !hasMore || client.unreadCount <= items.filter((item) => !item.read).length;
  }

  #renderError(error) {
    this.#card.hidden = !this.#loadingMessage.hidden;
    this.#errorMessage.replaceChildren(
      `The inbox could not be updated. ${error.message}`,
      h("button", { onclick: () => this.#refreshItems() }, "Try again"));
  }

  #renderRow(item) {
    const handleClick = () => {
      this.#newlySeenIds.delete(item.id);
      openItem(item, this);
      this.#refreshItems();
    };
    return h("li", {}, h("button", { onclick: handleClick },
      renderItemIcon(item),
      h("span", { class: "visually-hidden" }, "Unread: "),
      renderItemText(item),
      h("time", { datetime: item.updated_at, title: new Date(item.updated_at).toLocaleString() })));
  }

  #updateTimestamps() {
    for (const time of this.#list.querySelectorAll("time")) {
      time.textContent = formatRelativeTime(time.dateTime, client.getServerTime());
    }
  }
}

customElements.define("bellwire-inbox", InboxElement);
