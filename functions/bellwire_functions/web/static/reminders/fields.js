// The fields of the entry form. Control names equal API field names, so an error's `field` identifies its control.

import { h } from "../common/dom.js";
import { capitalize } from "../common/format.js";
import { WEEKDAYS } from "./format.js";

const BOOLEAN_LABELS = new Map([[true, "Yes"], [false, "No"]]);
const REPEAT_LABELS = {
  "": "Never",
  daily: "Every day",
  weekdays: "Every weekday",
  weekly: "On chosen days",
  interval: "At an interval",
  cron: "By a cron line",
  rrule: "By a calendar rule (RRULE)",
};

export function renderFormField(label, control, hint) {
  control.id = control.name;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div",
    { class: "form-field" },
    h("label", { for: control.id }, label),
    control,
    hint && h("p", { class: "hint", id: `${control.id}-hint` }, hint),
  );
}

export function renderInput(name, value, props = {}, tag = "input") {
  return Object.assign(h(tag, { name, autocomplete: "off", ...props }), { value: value ?? "" });
}

function renderSelect(name, labels, value) {
  const options = labels.map(([key, label]) => h("option", { value: key }, label));
  const control = h("select", { name }, ...options);
  if (value != null) control.value = value;
  return control;
}

/** Render a segmented control of radio buttons or checkboxes. */
export function renderChoiceGroup(legend, name, type, labels, checkedValues) {
  const renderChoice = ([value, label]) =>
    h("label", {}, h("input", { type, name, value, checked: checkedValues.includes(value) }), h("span", {}, label));
  return h(
    "fieldset",
    { class: "form-field" },
    h("legend", {}, legend),
    h("div", { class: "choices" }, ...labels.map(renderChoice)),
  );
}

/** Render `select`, followed by the fields that `renderFields` returns for its current value. */
function renderDependentFields(label, select, renderFields) {
  const container = h("div", { class: "form-fields" });
  const updateFields = () => container.replaceChildren(...renderFields(select.value));
  select.addEventListener("input", updateFields);
  updateFields();
  return [renderFormField(label, select), container];
}

export function renderRepeatFields(repeat) {
  const days = WEEKDAYS.map((day) => [day.toLowerCase(), day]);
  const minutes = renderInput("repeat.minutes", repeat?.minutes ?? 60, { type: "number", min: 5 });
  const cron = renderInput("repeat.expression", repeat?.expression ?? "0 9 * * 1-5");
  const rule = renderInput("repeat.rule", omitRuleStart(repeat)?.rule?.replaceAll("\n", " ") ?? "FREQ=MONTHLY;BYDAY=-1FR");
  const fieldsByKind = {
    weekly: [renderChoiceGroup("Days", "repeat.days", "checkbox", days, repeat?.days ?? [])],
    interval: [renderFormField("Minutes between", minutes)],
    cron: [renderFormField("Cron line", cron, "Minute, hour, day, month and weekday.")],
    rrule: [renderFormField("Rule", rule)],
  };
  const select = renderSelect("repeat", Object.entries(REPEAT_LABELS), repeat?.kind);
  return renderDependentFields("Repeat", select, (kind) => fieldsByKind[kind] ?? []);
}

export function readRepeat(formData) {
  const kind = formData.get("repeat");
  const details = {
    weekly: { days: formData.getAll("repeat.days") },
    interval: { minutes: Number(formData.get("repeat.minutes")) },
    cron: { expression: formData.get("repeat.expression") },
    rrule: { rule: formData.get("repeat.rule") },
  };
  return kind ? { kind, ...details[kind] } : null;
}

function renderArgumentField(name, schema, currentValue) {
  const [key, value] = [`job.args.${name}`, currentValue ?? schema.default];
  const values = schema.type === "boolean" ? [false, true] : schema.enum;
  const labels = values?.map((option) => [String(option), BOOLEAN_LABELS.get(option) ?? String(option)]);
  const control = labels ? renderSelect(key, labels, value) : renderInput(key, value);
  return renderFormField(capitalize(name.replaceAll("_", " ")), control, schema.description);
}

export function renderJobFields(jobs, job) {
  // An existing entry can reference a job that is no longer configured.
  const names = [...new Set([...jobs, job].filter(Boolean).map(({ name }) => name))];
  if (!names.length) return [h("p", { class: "hint" }, "This app has no jobs to schedule.")];
  const select = renderSelect("job.name", names.map((name) => [name, name]), job?.name);
  return renderDependentFields("Job to run", select, (name) => {
    const { description, args } = jobs.find((candidate) => candidate.name === name) ?? {};
    const currentArgs = name === job?.name ? job.args : {};
    const fields = Object.entries(args?.properties ?? {})
      .map(([key, schema]) => renderArgumentField(key, schema, currentArgs[key]));
    return description ? [h("p", { class: "hint job-description" }, description), ...fields] : fields;
  });
}

/** Read arguments as strings, which the API parses by type. Omit empty ones, so that their defaults apply. */
export function readJob(formData) {
  const prefix = "job.args.";
  const filledEntries = [...formData].filter(([key, value]) => key.startsWith(prefix) && value !== "");
  const args = Object.fromEntries(filledEntries.map(([key, value]) => [key.slice(prefix.length), value]));
  return formData.has("job.name") ? { name: formData.get("job.name"), args } : null;
}

/** Return `repeat` without its DTSTART line, which would contradict the form's own `at`. */
export function omitRuleStart(repeat) {
  return repeat?.rule ? { ...repeat, rule: repeat.rule.replace(/^DTSTART.*\n/, "") } : repeat;
}
