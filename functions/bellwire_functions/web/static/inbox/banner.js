import { client } from "../common/client.js";
import { BellwireElement, h, loadStyleSheet, renderIcon, sanitizeLink } from "../common/dom.js";
import { isInboxVisible } from "./inbox.js";
import { openItem, renderItemIcon, renderItemText } from "./items.js";

const DISPLAY_DURATION_MS = 6000;
const ALERT_TYPES = ["reminder", "timer", "job", "prompt"];
const sheets = await Promise.all(["inbox/items.css", "inbox/banner.css"].map(loadStyleSheet));

/** A banner for the latest notification, displayed only while no inbox is visible. */
class BannerElement extends BellwireElement {
  #liveRegion = h("div", { role: "status" });
  #hideTimer;

  constructor() {
    super(...sheets);
    this.shadowRoot.append(this.#liveRegion);
  }

  connectedCallback() {
    this.addListener(client, "notification", ({ detail: item }) => {
      const hasToast = ALERT_TYPES.includes(item.type) && document.querySelector("bellwire-alerts");
      if (!item.read && !hasToast && !isInboxVisible()) this.#showItem(item);
    });
    this.addListener(client, "unread", () => isInboxVisible() && this.#hideBanner());
  }

  #showItem(item) {
    const handleOpen = () => {
      this.#hideBanner();
      openItem(item, this);
    };
    this.#liveRegion.replaceChildren(h("div", { class: "card" },
      renderItemIcon(item),
      renderItemText(item),
      sanitizeLink(item.link) && h("button", { class: "primary", onclick: handleOpen }, this.getAttribute("action") ?? "Open"),
      h("button", { class: "subtle", "aria-label": "Dismiss", onclick: () => this.#hideBanner() }, renderIcon("x"))));
    this.#scheduleHide();
  }

  /** Hide after DISPLAY_DURATION_MS. Restart the timer if the banner is hovered or contains the focus. */
  #scheduleHide() {
    clearTimeout(this.#hideTimer);
    const handleTimeout = () => (this.#liveRegion.matches(":hover, :focus-within") ? this.#scheduleHide() : this.#hideBanner());
    this.#hideTimer = setTimeout(handleTimeout, DISPLAY_DURATION_MS);
  }

  #hideBanner() {
    clearTimeout(this.#hideTimer);
    this.#liveRegion.replaceChildren();
  }
}

customElements.define("bellwire-banner", BannerElement);
