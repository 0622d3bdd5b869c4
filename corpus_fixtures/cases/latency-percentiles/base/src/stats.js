/** Summarize a non-empty list of durations in milliseconds. */
export function summarize(durations) {
  const total = durations.reduce((sum, ms) => sum + ms, 0);
  return {
    count: durations.length,
    mean: total / durations.length,
  };
}
