// Formatting of entries and their times, in the browser's time zone and locale.

import { capitalize, formatTime } from "../common/format.js";

const DAY_MS = 86_400_000;

export const KIND_LABELS = { reminder: "Reminder", timer: "Timer", job: "Job", prompt: "Prompt" };
export const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

export const isJobOrPrompt = ({ kind }) => kind === "job" || kind === "prompt";

const padTwoDigits = (number) => String(number).padStart(2, "0");
const getYearFormat = (date, now) => (date.getFullYear() === now.getFullYear() ? undefined : "numeric");

/** Return the number of calendar days since the epoch. A local day is not always 24 hours long. */
const getDayIndex = (date) => Date.UTC(date.getFullYear(), date.getMonth(), date.getDate()) / DAY_MS;
const getWeekIndex = (date) => Math.floor((getDayIndex(date) + 3) / 7);

export function formatDay(date, now, style = "long") {
  const relativeDay = { "-1": "Yesterday", 0: "Today", 1: "Tomorrow" }[getDayIndex(date) - getDayIndex(now)];
  const options = { weekday: style, day: "numeric", month: style, year: getYearFormat(date, now) };
  return relativeDay ?? date.toLocaleDateString([], options);
}

export const formatDayAndTime = (date, now) => `${formatDay(date, now, "short")}, ${formatTime(date)}`;

export function formatPastPeriod(date, now) {
  const daysAgo = getDayIndex(now) - getDayIndex(date);
  // A cancelled entry is listed at its original due time, which can be in the future.
  if (daysAgo < 0) return "Cancelled ahead of time";
  if (daysAgo < 2) return formatDay(date, now);
  const relativeWeek = ["Earlier this week", "Last week"][getWeekIndex(now) - getWeekIndex(date)];
  return relativeWeek ?? date.toLocaleDateString([], { month: "long", year: "numeric" });
}

export function formatCountdown(date, now, showSeconds) {
  const seconds = Math.ceil((date - now) / 1000);
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (seconds <= 0) return "now";
  if (hours >= 48) return `in ${getDayIndex(date) - getDayIndex(now)} days`;
  if (!hours) return `${minutes}:${padTwoDigits(seconds % 60)} left`;
  return showSeconds ? `${hours}:${padTwoDigits(minutes)}:${padTwoDigits(seconds % 60)} left` : `in ${hours} h ${minutes} min`;
}

/** Format `date` as the value of a datetime-local input. */
export function formatDatetimeLocal(date) {
  const day = [date.getFullYear(), padTwoDigits(date.getMonth() + 1), padTwoDigits(date.getDate())].join("-");
  return `${day}T${padTwoDigits(date.getHours())}:${padTwoDigits(date.getMinutes())}`;
}

export function formatRepeat({ kind, days, minutes, expression, rule }) {
  if (kind === "weekly") return `Every ${days.map(capitalize).join(", ")}`;
  if (kind === "interval") return minutes % 60 ? `Every ${minutes} min` : `Every ${minutes / 60} h`;
  return { daily: "Every day", weekdays: "Every weekday", cron: `Cron ${expression}`, rrule: rule }[kind];
}

/** Return `message`, or null if it equals `title`. */
export const getDistinctMessage = ({ title, message }) => (message === title ? null : message);
