// The dialogs that create, edit and cancel an entry.

import { ApiError, client } from "../common/client.js";
import { h, isJsonDifferent } from "../common/dom.js";
import { TIME_ZONE, capitalize } from "../common/format.js";
import {
  omitRuleStart, readJob, readRepeat, renderChoiceGroup, renderFormField, renderInput, renderJobFields, renderRepeatFields,
} from "./fields.js";
import { KIND_LABELS, formatDatetimeLocal, formatDayAndTime } from "./format.js";

const HOUR_MS = 3_600_000;
const PREVIEW_DEBOUNCE_MS = 150;

/** Show `detail` below the control that `field` names, or above the footer if there is none. */
function showFieldError(form, { field: name, detail }) {
  const control = [...form.elements].find((element) => `${element.name}.`.startsWith(`${name}.`));
  const text = name ? capitalize(detail.replace(`${name}: `, "")) : detail;
  const errorMessage = h("p", { class: "error", id: "form-error", role: "alert" }, control ? text : detail);
  if (!control) return form.querySelector("footer").before(errorMessage);
  control.closest(".form-field").append(errorMessage);
  control.ariaInvalid = "true";
  control.setAttribute("aria-describedby", `${control.id}-hint form-error`);
  control.focus();
}

function clearFieldError(form) {
  form.querySelector("#form-error")?.remove();
  form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
}

/** Open a modal form. Resolve when it closes, with the result of `submit` if that succeeded. */
function openFormDialog(root, { title, body, closeLabel, submitLabel, submit }) {
  const { promise, resolve } = Promise.withResolvers();
  const form = h("form", { class: "form-fields", novalidate: true, oninput: () => clearFieldError(form), onsubmit: handleSubmit },
    h("h2", { id: "dialog-title" }, title),
    body,
    h("footer", {},
      h("button", { type: "button", onclick: () => dialog.close() }, closeLabel),
      h("button", { class: "primary" }, submitLabel)));
  const dialog = h("dialog", { "aria-labelledby": "dialog-title", onclose: handleClose }, form);
  let isSubmitting = false;
  let submitPromise;

  async function handleSubmit(event) {
    event.preventDefault();
    if (isSubmitting) return;
    isSubmitting = true;
    clearFieldError(form);
    try {
      await (submitPromise = submit());
      dialog.close();
    } catch (error) {
      showFieldError(form, error);
      isSubmitting = false;
    }
  }

  function handleClose() {
    dialog.remove();
    resolve(submitPromise?.catch(() => undefined));
  }

  root.append(dialog);
  dialog.showModal();
  return promise;
}

export function openCancelDialog(root, entry) {
  const effect = entry.repeat ? "and all of its repeats will be cancelled" : "will be cancelled";
  return openFormDialog(root, {
    title: `Cancel this ${entry.kind}?`,
    body: h("p", {}, `“${entry.title}” ${effect}. This cannot be undone.`),
    closeLabel: "Keep it",
    submitLabel: `Cancel ${entry.kind}`,
    submit: () => client.request("POST", `/v1/schedule/${entry.id}/cancel`),
  });
}

/** Edit `entry`, or create an entry if `entry` is undefined. */
export function openEntryDialog(root, entry) {
  const editor = new EntryEditor(entry);
  const savedEntryPromise = openFormDialog(root, {
    title: entry ? `Edit ${entry.kind}` : "New entry",
    body: editor.body,
    closeLabel: "Close",
    submitLabel: "Save",
    submit: () => editor.save(),
  });
  editor.initialize();
  return savedEntryPromise;
}

class EntryEditor {
  body = h("div", { class: "form-fields", oninput: (event) => this.#handleInput(event.target.name) });
  #fieldContainer = h("div", { class: "form-fields" });
  #preview = h("div", { class: "preview", role: "status", "aria-label": "Next occurrences" });
  #entry;
  #fieldsByName;
  #initialValues;
  #previewTimer;

  constructor(entry) {
    const nextHour = new Date(client.getServerTime().setMinutes(0) + HOUR_MS);
    const start = entry ? new Date(entry.due_at) : nextHour;
    const renderTextarea = () => renderInput("message", entry?.message, { rows: 2 }, "textarea");
    const durationHint = entry ? "Starts it again. Leave it empty to keep the time." : "Such as 90s, 10m or 1h 30m.";
    this.#entry = entry;
    this.#fieldsByName = {
      title: renderFormField("Title", renderInput("title", entry?.title)),
      message: renderFormField("Message", renderTextarea()),
      question: renderFormField("Question", renderTextarea()),
      job: h("div", { class: "form-fields" }),
      in: renderFormField("Duration", renderInput("in", entry ? "" : "10m"), durationHint),
      at: renderFormField("When", renderInput("at", formatDatetimeLocal(start), { type: "datetime-local" }),
        `Time zone: ${TIME_ZONE}`),
      repeat: h("div", { class: "form-fields" }, renderRepeatFields(entry?.repeat)),
    };
    if (!entry) this.body.append(renderChoiceGroup("Kind", "kind", "radio", Object.entries(KIND_LABELS), ["reminder"]));
    this.body.append(this.#fieldContainer, this.#preview);
  }

  get #formData() {
    return new FormData(this.body.closest("form"));
  }

  get #kind() {
    return this.#entry?.kind ?? this.#formData.get("kind");
  }

  initialize() {
    this.#handleInput("kind");
    this.#initialValues = this.#readValues();
    this.#fieldsByName.title.querySelector("input").focus();
  }

  save() {
    const { timing, ...content } = this.#readValues();
    // An incomplete input has an empty value, and a PATCH without `at` would silently keep the old time.
    if (timing.at === null) throw new ApiError({ field: "at", detail: "Choose a date and a time." });
    if (!this.#entry) {
      return client.request("POST", "/v1/schedule", { kind: this.#kind, source: "dashboard", ...content, ...timing });
    }
    const changes = Object.entries(content).filter(([name, value]) => isJsonDifferent(value, this.#initialValues[name]));
    // Send `at`, `repeat` and `time_zone` together, so that the saved schedule matches the preview.
    const body = { ...Object.fromEntries(changes), ...(isJsonDifferent(timing, this.#initialValues.timing) && timing) };
    return client.request("PATCH", `/v1/schedule/${this.#entry.id}`, body);
  }

  #readValues() {
    const formData = this.#formData;
    const time =
      formData.has("in") ? { in: formData.get("in") } : { at: formData.get("at") || null, repeat: readRepeat(formData) };
    const [title, message] = [formData.get("title") || null, formData.get("message") || null];
    return { title, message, job: readJob(formData), timing: { ...time, time_zone: TIME_ZONE } };
  }

  #handleInput(name) {
    if (name === "kind") this.#renderFields();
    if (!/^(kind|at|in|repeat)\b/.test(name)) return;
    clearTimeout(this.#previewTimer);
    this.#previewTimer = setTimeout(() => this.body.isConnected && this.#loadPreview(), PREVIEW_DEBOUNCE_MS);
  }

  #renderFields() {
    const names = {
      reminder: ["title", "message", "at", "repeat"],
      timer: ["title", "in"],
      job: ["title", "job", "at", "repeat"],
      prompt: ["title", "question", "at", "repeat"],
    }[this.#kind];
    this.#fieldContainer.replaceChildren(...names.map((name) => this.#fieldsByName[name]));
    if (this.#kind === "job" && !this.#fieldsByName.job.querySelector("select")) this.#loadJobs();
  }

  async #loadJobs() {
    try {
      const jobs = await client.request("GET", "/v1/schedule/jobs");
      this.#fieldsByName.job.replaceChildren(...renderJobFields(jobs, this.#entry?.job));
      if (this.#entry && this.body.isConnected) this.#initialValues.job = readJob(this.#formData);
    } catch (error) {
      this.#fieldsByName.job.replaceChildren(h("p", { class: "error" }, error.detail));
    }
  }

  async #loadPreview() {
    const [timerAtRequest, entry] = [this.#previewTimer, this.#entry];
    let { timing } = this.#readValues();
    if (entry && !isJsonDifferent(timing, this.#initialValues.timing)) {
      timing = { at: entry.due_at, repeat: omitRuleStart(entry.repeat), time_zone: entry.time_zone };
    }
    let lines;
    try {
      const { occurrences, notes } = await client.request("POST", "/v1/schedule/preview", { ...timing, count: 3 });
      lines = [
        h("h3", {}, occurrences.length > 1 ? "Next times" : "Due"),
        h("ol", {}, occurrences.map((at) => h("li", {}, formatDayAndTime(new Date(at), client.getServerTime())))),
        ...notes.map((note) => h("p", { class: "note" }, note)),
      ];
    } catch (error) {
      lines = [h("h3", {}, "No preview yet"), h("p", { class: "hint" }, error.detail)];
    }
    if (timerAtRequest === this.#previewTimer) this.#preview.replaceChildren(...lines);
  }
}
