// Numbers and times, worded as mqctl words them.

let clockError = 0;

/** "In 5 min" must be right even if this device's clock is not. */
export function setDaemonTime(seconds) {
  const error = seconds * 1000 - Date.now();
  clockError = Math.abs(error) > 5000 ? error : 0;
}

const now = () => Date.now() + clockError;

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const subjectOf = (mail) => mail.subject || "(no subject)";

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${number(bytes / 1024 ** power)} ${["bytes", "KB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 60) return `${Math.max(0, Math.floor(seconds))} s`;
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
  return `${Math.round(minutes / 1440)} days`;
}

export const since = (moment) => duration((now() - new Date(moment)) / 1000);

export function until(moment) {
  const seconds = (new Date(moment) - now()) / 1000;
  return seconds < 1 ? "any moment now" : `in ${duration(seconds)}`;
}

/** In the reader's time zone, with the day unless it is today. */
export function local(moment, { seconds = false } = {}) {
  const date = new Date(moment);
  const isToday = date.toDateString() === new Date(now()).toDateString();
  return date.toLocaleString(undefined, {
    ...(isToday ? {} : { month: "short", day: "numeric" }),
    hour: "numeric",
    minute: "2-digit",
    second: seconds ? "2-digit" : undefined,
  });
}
