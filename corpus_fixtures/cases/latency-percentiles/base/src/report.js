import { summarize } from "./stats.js";

export function reportLine(route, durations) {
  if (durations.length === 0) {
    return `${route}: no requests`;
  }
  const { count, mean } = summarize(durations);
  return `${route}: ${count} requests, mean ${mean.toFixed(0)} ms`;
}
