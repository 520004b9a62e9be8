// Numbers, times and names as people read them. A figure that is not known is a dash.

const orDash = (write) => (value) => (value === null || value === undefined ? "–" : write(value));

export const count = orDash((value) => Math.round(value).toLocaleString("en"));
export const rough = orDash((value) => value.toLocaleString("en", { maximumSignificantDigits: 3 }));
export const percent = orDash((share) => `${(100 * share).toFixed(1)}%`);
export const roundPercent = (share) => `${rough(100 * share)}%`;
export const loss = orDash((value) => (value < 1000 ? value.toFixed(value < 100 ? 3 : 0) : value.toExponential(1)));
export const quoted = (text) => `“${text}”`;

/** Returns the form of a word that goes with a number, as it is written by `count`. */
export const plural = (number, one, many = `${one}s`) => (Math.round(number) === 1 ? one : many);
export const counted = (number, one, many) => `${count(number)} ${plural(number, one, many)}`;

/** Writes the two ends of a range, or only one if `write` gives the same words for both. */
export const range = (ends, write = rough, between = "–") => [...new Set(ends.map((end) => write(end)))].join(between);

function scaled(value, units) {
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log10(value || 1) / 3)));
  return `${rough(value / 1000 ** power)} ${units[power]}`;
}

export const bytes = orDash((value) => scaled(value, ["B", "kB", "MB", "GB", "TB"]));
export const joules = orDash((value) => scaled(value, ["J", "kJ", "MJ"]));
export const shortTime = (seconds) => scaled(seconds * 1e6, ["µs", "ms", "s"]);

export function duration(seconds) {
  if (seconds < 99.5) return `${count(Math.ceil(seconds))} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 100 ? `${minutes} min` : `${count(Math.floor(minutes / 60))} h ${minutes % 60} min`;
}

/** Writes a Unix time as a day and an hour, or for another year as a day and that year. */
export function date(seconds) {
  const moment = new Date(seconds * 1000);
  const isThisYear = moment.getFullYear() === new Date().getFullYear();
  const rest = isThisYear ? { hour: "2-digit", minute: "2-digit" } : { year: "numeric" };
  return moment.toLocaleString("en-GB", { day: "numeric", month: "short", ...rest });
}

const ENERGY_BASES = { rapl: "measured, whole processor", battery: "measured, whole laptop" };
export const energyBasis = (source, shared = false) =>
  (ENERGY_BASES[source] ?? "estimated") + (shared ? ", shared with other jobs" : "");

export const shortId = (id) => id.slice(id.lastIndexOf("-") + 1).slice(0, 5);
export const jobName = (job) => `${job.suffix || job.training_filename || modelName(job.model)} · ${shortId(job.id)}`;
export const sweepName = (sweep) => `${sweep.job.suffix || "Sweep"} · ${shortId(sweep.id)}`;

/** Drops a model's owner. A tuned model is named by its suffix or its base, and by its job's short id. */
export function modelName(id) {
  const tuned = id.match(/^ft:(.*):(.*):([0-9a-f]{24})(?::ckpt-step-(\d+))?$/);
  if (!tuned) return id.replace(/^[^:/]*\//, "");
  const [, base, suffix, tag, step] = tuned;
  return `${suffix || `tuned ${modelName(base)}`} · ${shortId(tag)}${step ? `, step ${step}` : ""}`;
}
