import { getTokenSubject } from "./client.js";
import { followLink, h, renderField, renderIcon } from "./dom.js";

const HOST_TOKEN_TIMEOUT_MS = 1500;
const hostWindow = window.opener ?? (window.parent === window ? null : window.parent);
const allowedOrigins = hostWindow ? await (await fetch(new URL("../origins.json", import.meta.url))).json() : [];

/** Listen for messages of `type` from the opener or parent window, if its origin is allowed. */
function addHostMessageListener(type, listener) {
  addEventListener("message", ({ source, origin, data }) => {
    if (source === hostWindow && allowedOrigins.includes(origin) && data?.type === type) listener(data);
  });
}

addHostMessageListener("bellwire:open", ({ link }) => followLink(link));

/**
 * Return a `token` function for `connect` that requests a token from the host window, or else from a dialog.
 * The token is kept in memory: web storage would be shared by frames of different users.
 */
export function createTokenProvider({ title = "Sign in", label = "Access token", hint = "" } = {}) {
  let tokenRequest;
  let dialogTimer;
  let currentToken;
  const input = h("input", { type: "password", required: true, autocomplete: "off", pattern: "[ -~]*[!-~][ -~]*" });
  const errorMessage = h("p", { class: "error", role: "alert" });
  const handleSubmit = (event) => {
    event.preventDefault();
    acceptToken(input.value);
  };
  const dialog = h("dialog", { "aria-label": title, closedby: "none" },
    h("form", { class: "stack", onsubmit: handleSubmit },
      h("span", { class: "icon-circle" }, renderIcon("bell")),
      h("div", {}, h("h2", {}, title), h("p", { class: "muted" }, hint)),
      errorMessage,
      renderField(label, input),
      h("button", { class: "primary" }, "Sign in")));
  document.body.append(dialog);

  function acceptToken(token) {
    clearTimeout(dialogTimer);
    dialog.close();
    input.value = "";
    currentToken = String(token).trim().replace(/^bearer\s+/i, "");
    tokenRequest?.resolve(currentToken);
  }

  addHostMessageListener("bellwire:token", ({ token }) => {
    if (currentToken && getTokenSubject(token) !== getTokenSubject(currentToken)) location.reload(); // The host switched users.
    else acceptToken(token);
  });

  return () => {
    if (tokenRequest) errorMessage.textContent = `That ${label.toLowerCase()} has expired or is not valid. Sign in again.`;
    tokenRequest = Promise.withResolvers();
    currentToken = undefined;
    if (hostWindow) {
      hostWindow.postMessage({ type: "bellwire:ready" }, "*"); // Contains no data, so any target origin is safe.
      dialogTimer = setTimeout(() => dialog.showModal(), HOST_TOKEN_TIMEOUT_MS);
    } else {
      dialog.showModal();
    }
    return tokenRequest.promise;
  };
}
