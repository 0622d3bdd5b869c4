import type { Preferences } from "./preferences.js";

const MONDAY = 1;

export function digestIsDue(prefs: Preferences, weekday: number, hour: number): boolean {
  if (!prefs.emailEnabled || hour !== prefs.digestHour) {
    return false;
  }
  return prefs.digest === "daily" || weekday === MONDAY;
}
