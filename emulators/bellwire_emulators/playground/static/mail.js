import { h, renderEmptyState } from "/static/common/dom.js";
import { formatTime } from "/static/common/format.js";

/** Render `mails` with the newest selected. Message HTML is loaded only in a sandboxed iframe. */
export function renderMailbox(mails) {
  if (!mails.length) {
    return [renderEmptyState("inbox", "No mail yet", "Give a user an address, and send a type that has the email channel.")];
  }
  const preview = h("div", { class: "mail-preview" });
  const selectMail = (mail) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", mails[index] === mail));
    preview.replaceChildren(h("iframe", { title: `E-mail to ${mail.to}`, sandbox: "", src: `/mail/messages/${mail.id}/html` }));
    if (/^https?:/.test(mail.unsubscribe_url)) {
      preview.append(h("a", { href: mail.unsubscribe_url, target: "_blank" }, "Open its unsubscribe page"));
    }
  };
  const buttons = mails.map((mail) => h("button", { onclick: () => selectMail(mail) },
    h("strong", {}, mail.subject),
    h("span", { class: "muted" }, `${mail.to} · ${formatTime(new Date(mail.accepted_at))}`)));
  selectMail(mails[0]);
  return [h("div", { class: "mail-list" }, buttons), preview];
}
