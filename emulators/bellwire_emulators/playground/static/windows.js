// The app iframe and the console tabs. Each requests its token with postMessage, so that no URL contains one.

import { apiUrl, createUserToken, serviceKey } from "./api.js";

const appFrame = document.querySelector("iframe");
const consoleWindows = new WeakSet();
let pendingLink = null;
let isAppReady = false;

/** The ID of the user who is signed in to the app iframe. */
export let currentUserId;

export function showApp(userId) {
  if (userId === currentUserId) return;
  [currentUserId, isAppReady, pendingLink] = [userId, false, null];
  appFrame.src = `${apiUrl}/app`;
  document.querySelector("#user-id").value = currentUserId;
  document.querySelector("#signed-in").textContent = `Signed in as ${currentUserId}`;
}

export function openInApp(userId, link) {
  showApp(userId);
  if (isAppReady) appFrame.contentWindow.postMessage({ type: "bellwire:open", link }, apiUrl);
  else pendingLink = link;
  appFrame.scrollIntoView({ block: "nearest" });
}

export function openConsole() {
  const tab = open(`${apiUrl}/console`);
  if (tab) consoleWindows.add(tab);
}

addEventListener("message", async ({ source, origin, data }) => {
  if (origin !== apiUrl || data?.type !== "bellwire:ready") return;
  const postToken = (token) => source.postMessage({ type: "bellwire:token", token }, apiUrl);
  if (consoleWindows.has(source)) postToken(serviceKey);
  if (source !== appFrame.contentWindow) return;
  const requestedUserId = currentUserId;
  const token = await createUserToken(requestedUserId);
  if (requestedUserId !== currentUserId) return;
  postToken(token);
  isAppReady = true;
  if (pendingLink) openInApp(currentUserId, pendingLink);
  pendingLink = null;
});
