export const TIME_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const formatTime = (date) => date.toLocaleTimeString([], { timeStyle: "short" });
