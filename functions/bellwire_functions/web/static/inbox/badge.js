import { client } from "../common/client.js";
import { BellwireElement, h, loadStyleSheet } from "../common/dom.js";

const sheet = await loadStyleSheet("inbox/badge.css");

class BadgeElement extends BellwireElement {
  constructor() {
    super(sheet);
  }

  connectedCallback() {
    this.addListener(client, "unread", () => this.#render());
    this.#render();
  }

  #render() {
    const count = client.unreadCount;
    this.shadowRoot.replaceChildren(h("span", { class: "badge", hidden: !count },
      count > 99 ? "99+" : count, h("span", { class: "visually-hidden" }, " unread")));
  }
}

customElements.define("bellwire-badge", BadgeElement);
