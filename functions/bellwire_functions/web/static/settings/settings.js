import { client } from "../common/client.js";
import { BellwireElement, h, isJsonDifferent, loadStyleSheet, renderField, renderIcon } from "../common/dom.js";
import { TIME_ZONE } from "../common/format.js";
import { createMuteTable, mergeMutes } from "./mutes.js";

const sheet = await loadStyleSheet("settings/settings.css");
const LANGUAGES = "ar de en en-GB es fr hi id it ja ko nl pl pt pt-BR sv tr uk zh-Hans zh-Hant".split(" ");

/** Return the name of the language `tag` in that language, so that its speakers can find it. */
function getLanguageName(tag) {
  try {
    return new Intl.DisplayNames([tag], { type: "language" }).of(tag);
  } catch {
    return tag;
  }
}

function renderSelect(name, value, emptyLabel, choices, formatLabel) {
  const options = [...new Set([...choices, value])].filter(Boolean)
    .map((choice) => h("option", { value: choice, selected: choice === value }, formatLabel(choice)));
  return h("select", { name }, h("option", { value: "" }, emptyLabel), options);
}

const renderSection = (title, hint, ...content) =>
  h("section", { class: "card stack" }, h("div", {}, h("h2", {}, title), h("p", { class: "muted" }, hint)), content);

/** The user's settings. The `locales` attribute lists the languages to offer, such as "en de pt-BR". */
class SettingsElement extends BellwireElement {
  #errorMessage = h("p", { class: "error", role: "alert", id: "error" });
  #statusMessage = h("p", { class: "muted", role: "status" });
  #subjectList = h("ul");
  #form;
  #muteTable;
  #subjects;
  #savedValues;

  constructor() {
    super(sheet);
  }

  connectedCallback() {
    this.#form = undefined;
    this.addListener(client, "open", () => this.#loadSettings());
    this.#loadSettings();
  }

  async #loadSettings() {
    if (this.#form) return;
    try {
      const responses = await Promise.all(["/v1/me", "/v1/types"].map((path) => client.request("GET", path)));
      if (!this.#form) this.#renderForm(...responses);
    } catch (error) {
      if (this.#form) return;
      this.#errorMessage.textContent = error.message;
      const retryButton = h("button", { onclick: () => this.#loadSettings() }, "Try again");
      this.shadowRoot.replaceChildren(h("div", { class: "row" }, this.#errorMessage, retryButton));
    }
  }

  #renderForm(profile, types) {
    this.#muteTable = createMuteTable(types, profile.muted);
    this.#subjects = new Set(profile.muted_subjects);
    this.#errorMessage.textContent = "";
    this.#form = h("form", { class: "stack", onsubmit: (event) => this.#saveSettings(event), oninput: () => this.#markUnsaved() },
      this.#renderLocaleSection(profile),
      this.#renderQuietHoursSection(profile.quiet_hours),
      renderSection("What reaches you", "Choose where each kind of notification appears.", this.#muteTable.table),
      this.#renderMutedSubjectsSection(),
      h("footer", { class: "row" }, this.#errorMessage, this.#statusMessage, h("button", { class: "primary" }, "Save")));
    this.shadowRoot.replaceChildren(this.#form);
    this.#renderSubjectList();
    this.#savedValues = this.#readValues();
  }

  #renderLocaleSection(profile) {
    const timeZones = [...Intl.supportedValuesOf("timeZone"), "UTC", TIME_ZONE];
    const languages = this.getAttribute("locales")?.match(/[^\s,]+/g) ?? LANGUAGES;
    return renderSection("Place and language", "Notifications use these for their times and words.",
      h("div", { class: "field-pair" },
        renderField("Time zone",
          renderSelect("time_zone", profile.time_zone, "Not set", timeZones, (zone) => zone.replaceAll("_", " "))),
        renderField("Language", renderSelect("locale", profile.locale, "The app's default", languages, getLanguageName))));
  }

  #renderQuietHoursSection(hours) {
    const renderTimeInput = (name, defaultValue) =>
      h("input", { type: "time", name, required: true, value: hours?.[name] ?? defaultValue });
    const timeFields = h("fieldset", { class: "field-pair", disabled: !hours, "aria-label": "Quiet hours" },
      renderField("From", renderTimeInput("start", "22:00")), renderField("Until", renderTimeInput("end", "07:00")));
    const onchange = ({ target }) => {
      timeFields.disabled = !target.checked;
      if (target.checked) this.#form.elements.time_zone.value ||= TIME_ZONE;
    };
    return renderSection("Quiet hours", "Pushes and e-mail wait until they end. Your reminders and urgent news still arrive.",
      h("label", { class: "row" },
        h("input", { type: "checkbox", role: "switch", name: "quiet_hours", checked: Boolean(hours), onchange }),
        "Keep quiet each day"),
      timeFields);
  }

  #renderMutedSubjectsSection() {
    const input = h("input", { name: "muted_subjects", autocomplete: "off" });
    const addSubject = (event) => {
      event.preventDefault();
      if (input.value.trim()) this.#subjects.add(input.value.trim());
      input.value = "";
      this.#renderSubjectList();
      this.#markUnsaved();
    };
    input.addEventListener("keydown", (event) => event.key === "Enter" && addSubject(event));
    return renderSection("Muted subjects", "A muted subject, such as one conversation, reaches only your inbox.",
      this.#subjectList,
      h("div", { class: "add-subject" }, renderField("Subject", input),
        h("button", { type: "button", onclick: addSubject }, "Mute")));
  }

  #renderSubjectList() {
    this.#subjectList.replaceChildren(...[...this.#subjects].map((subject) => {
      const onclick = () => {
        this.#subjects.delete(subject);
        this.#renderSubjectList();
        this.#markUnsaved();
        this.#form.elements.muted_subjects.focus();
      };
      return h("li", {}, h("code", {}, subject),
        h("button", { type: "button", class: "subtle", "aria-label": `Unmute ${subject}`, onclick }, renderIcon("x")));
    }));
  }

  #readValues() {
    const { time_zone, locale, quiet_hours, start, end } = this.#form.elements;
    return {
      time_zone: time_zone.value || null,
      locale: locale.value || null,
      quiet_hours: quiet_hours.checked ? { start: start.value, end: end.value } : null,
      muted: this.#muteTable.getValue(),
      muted_subjects: [...this.#subjects],
    };
  }

  #markUnsaved() {
    this.#statusMessage.textContent = "Not saved yet";
  }

  /** Send only the changed fields, which preserves concurrent changes from other devices. */
  async #saveSettings(event) {
    event.preventDefault();
    const values = this.#readValues();
    const changedFields = Object.keys(values).filter((name) => isJsonDifferent(values[name], this.#savedValues[name]));
    this.#errorMessage.textContent = "";
    for (const control of this.#form.elements) control.ariaInvalid = null;
    try {
      const mergedValues = { ...values, ...mergeMutes(await client.request("GET", "/v1/me"), this.#savedValues, values) };
      await client.request("PATCH", "/v1/me", Object.fromEntries(changedFields.map((name) => [name, mergedValues[name]])));
      this.#savedValues = values;
      if (!isJsonDifferent(values, this.#readValues())) this.#statusMessage.textContent = "Saved";
    } catch (error) {
      this.#errorMessage.textContent = error.message.replace(`${error.field}: `, "");
      const control = this.#form.elements[error.field?.startsWith("quiet_hours") ? "end" : error.field];
      control?.setAttribute("aria-invalid", true);
      control?.focus();
    }
  }
}

customElements.define("bellwire-settings", SettingsElement);
