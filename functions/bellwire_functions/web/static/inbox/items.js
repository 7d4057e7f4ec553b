import { client } from "../common/client.js";
import { h, renderIcon } from "../common/dom.js";

export function renderItemIcon(item) {
  const variant = item.icon === "alert-triangle" ? "warning" : "";
  return h("span", { class: `icon-circle ${variant}` }, renderIcon(item.icon ?? item.type));
}

export function renderItemText(item) {
  return h("span", { class: "text" },
    h("span", { class: "title", dir: "auto" }, item.title),
    item.body && h("span", { class: "body", dir: "auto" }, item.body));
}

/** Mark `item` read and follow its link. A failed request must not block the navigation. */
export function openItem(item, element) {
  client.request("POST", `/v1/notifications/${item.id}/read`).catch(console.warn);
  element.followLink(item.link);
}
