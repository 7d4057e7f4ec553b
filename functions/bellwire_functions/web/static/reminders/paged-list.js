// A paginated list that refetches all of its loaded pages, which preserves the scroll position.

import { client } from "../common/client.js";

export class PagedList extends EventTarget {
  /** Null until the first response. */
  items = null;
  next = null;
  error = null;
  #path;
  #pageCount = 1;
  #lastLoad = Promise.resolve();
  #queuedLoad = null;

  constructor(path) {
    super();
    this.#path = path;
  }

  /** Serialize loads, so that a stale response never overwrites a newer one. At most one load is queued. */
  load() {
    this.#queuedLoad ??= this.#lastLoad = this.#lastLoad.then(() => {
      this.#queuedLoad = null;
      return this.#fetchPages();
    });
    return this.#queuedLoad;
  }

  loadNextPage() {
    this.#pageCount += 1;
    return this.load();
  }

  async #fetchPages() {
    try {
      const items = [];
      let next = this.#path;
      for (let pageIndex = 0; next && pageIndex < this.#pageCount; pageIndex++) {
        const page = await client.fetchPage(next);
        items.push(...page.items);
        next = page.next;
      }
      Object.assign(this, { items, next, error: null });
    } catch (error) {
      this.error = error;
    }
    this.dispatchEvent(new Event("change"));
  }
}

/**
 * Replace the children of `container` unless they are equal, so that a click in progress is not lost.
 * Restore the focus to the control with the same `data-key`, or else to `container`.
 */
export function updateChildren(container, ...children) {
  const updated = container.cloneNode();
  updated.append(...children.flat().filter(Boolean));
  if (updated.isEqualNode(container)) return;
  const focused = container.querySelector(":focus");
  container.replaceChildren(...updated.childNodes);
  if (!focused) return;
  const matchingControl = [...container.querySelectorAll("[data-key]")]
    .find((control) => control.dataset.key === focused.dataset.key);
  (matchingControl ?? container).focus({ preventScroll: true });
}
