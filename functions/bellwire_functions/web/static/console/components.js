import { h } from "../common/dom.js";

export const formatNumber = (value) => value.toLocaleString("en");

export const formatTimestamp = (timestamp) =>
  new Date(timestamp)
    .toLocaleString("en", { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

export const renderSelect = (props, options) =>
  h("select", props, options.map(([value, text]) => h("option", { value }, text)));

/** Render a table in a focusable region, so that the keyboard can scroll it on a narrow viewport. */
export function renderTable(label, headings, rows) {
  return h("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": label },
    h("table", {},
      h("thead", {}, h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text)))),
      h("tbody", {}, rows.map(([first, ...rest]) =>
        h("tr", {}, h("th", { scope: "row" }, first), rest.map((cell) => h("td", {}, cell)))))));
}

/** Return an error element and `loadData(sendRequest, onSuccess)`, which ignores all but the latest request. */
export function createLoader() {
  const errorMessage = h("p", { class: "error", role: "alert" });
  let latestRequest;
  async function loadData(sendRequest, onSuccess) {
    const request = (latestRequest = sendRequest());
    const [{ value, reason }] = await Promise.allSettled([request]);
    if (request !== latestRequest) return;
    errorMessage.textContent = reason?.message ?? "";
    if (!reason) onSuccess(value);
  }
  return [errorMessage, loadData];
}

export function renderForm(props, onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return h("form", { ...props, onsubmit }, children);
}
