import { ICONS } from "../icons.js";

/** Load the style sheet at `path`, which is relative to /static/. */
export async function loadStyleSheet(path) {
  const response = await fetch(new URL(`../${path}`, import.meta.url));
  return new CSSStyleSheet().replace(await response.text());
}

const themeSheet = await loadStyleSheet("theme.css");

/**
 * Create an element (hyperscript). `on*` props are event listeners. Other props are attributes, omitted when
 * null or false (`aria-*` keeps false). String children become text nodes and are never parsed as HTML.
 */
export function h(tag, props, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(props ?? {})) {
    if (value === null || value === undefined) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("aria-")) node.setAttribute(name, value);
    else if (value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export function createSvgElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const attribute of Object.entries(attributes)) node.setAttribute(...attribute);
  node.append(...children);
  return node;
}

/** Render the icon `name`, or the bell icon if `name` is unknown. */
export function renderIcon(name) {
  const attributes = {
    class: "icon", viewBox: "0 0 24 24", fill: "none", stroke: "currentColor", "stroke-width": 1.8,
    "stroke-linecap": "round", "stroke-linejoin": "round", "aria-hidden": true,
  };
  return createSvgElement("svg", attributes, createSvgElement("path", { d: ICONS.get(name) ?? ICONS.get("bell") }));
}

export const renderField = (label, control) => h("label", { class: "field" }, label, control);

export function renderEmptyState(iconName, title, text, ...children) {
  const iconCircle = h("span", { class: "icon-circle" }, renderIcon(iconName));
  return h("div", { class: "empty" }, iconCircle, h("h2", {}, title), h("p", {}, text), children);
}

/** Return `link` if it is relative, http or https, otherwise null. Use the same URL parser as navigation does. */
export function sanitizeLink(link) {
  if (typeof link !== "string" || !link.trim() || !URL.canParse(link, location.href)) return null;
  return ["http:", "https:"].includes(new URL(link, location.href).protocol) ? link.trim() : null;
}

export const isJsonDifferent = (left, right) => JSON.stringify(left) !== JSON.stringify(right);

const TIME_UNITS_MS = [["day", 86_400_000], ["hour", 3_600_000], ["minute", 60_000]];
const relativeTimeFormat = new Intl.RelativeTimeFormat("en", { style: "short" });

/** Format as "5 min. ago" or "in 2 days". Pass the server's time as `now`: the device clock may be wrong. */
export function formatRelativeTime(timestamp, now) {
  const offsetMs = new Date(timestamp) - now;
  const [unit, unitMs] = TIME_UNITS_MS.find(([, unitMs]) => Math.abs(offsetMs) >= unitMs) ?? [];
  return unit ? relativeTimeFormat.format(Math.trunc(offsetMs / unitMs), unit) : "just now";
}

/** The base class of the custom elements. `sheets` are adopted by the shadow root after the theme. */
export class BellwireElement extends HTMLElement {
  #disconnectController = new AbortController();

  constructor(...sheets) {
    super();
    this.attachShadow({ mode: "open" }).adoptedStyleSheets = [themeSheet, ...sheets];
  }

  disconnectedCallback() {
    this.#disconnectController.abort();
    this.#disconnectController = new AbortController();
  }

  /** Add an event listener that is removed when the element is disconnected. */
  addListener(target, type, listener, options) {
    target.addEventListener(type, listener, { ...options, signal: this.#disconnectController.signal });
  }

  /** Call `callback` every `intervalMs` until the element is disconnected. */
  setInterval(intervalMs, callback) {
    const timer = setInterval(callback, intervalMs);
    this.#disconnectController.signal.addEventListener("abort", () => clearInterval(timer));
  }

  followLink(link) {
    followLink(link, this);
  }
}

/** Navigate to the sanitized link, unless the app's router cancels the `bellwire-navigate` event. */
export function followLink(untrustedLink, source = document) {
  const link = sanitizeLink(untrustedLink);
  const options = { detail: { link }, bubbles: true, composed: true, cancelable: true };
  if (link && source.dispatchEvent(new CustomEvent("bellwire-navigate", options))) location.assign(link);
}
