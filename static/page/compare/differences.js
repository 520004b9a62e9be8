// The settings in which jobs differ, and whether their figures can be compared at all.

import { jobName } from "../lib/format.js";
import { html } from "../lib/html.js";
import { isOutOfFold } from "../lib/results.js";
import { labelOf, settingsOf } from "../lib/settings.js";
import { Card } from "../parts/blocks.js";
import { Table } from "../parts/table.js";
import { settingValue } from "./setting_words.js";

const differ = (values) => new Set(values.map((value) => JSON.stringify(value))).size > 1;

/** Goes by what was read, so that one file which was uploaded twice is the same data. Returns null if all is alike. */
export function obstacleIn(jobs) {
  const read = jobs.filter((job) => job.data_summary);
  const differIn = (part) => differ(read.map(part));
  if (!differIn(({ data_summary: data }) => [data.fingerprint, data.validation.trained_tokens])) return null;
  const isOneFile =
    !differIn((job) => job.training_file) || !differIn((job) => [job.training_filename, job.data_summary.examples]);
  if (isOneFile && differIn(isOutOfFold)) {
    return "Only some of these jobs are scored out of fold, on every row, so their figures compare only roughly.";
  }
  if (!differIn((job) => job.data_summary.fingerprint)) {
    return "These jobs are checked on different rows of data, so their figures compare only roughly.";
  }
  return isOneFile
    ? "These jobs turn their file into different tokens, so their losses do not compare."
    : "These jobs were trained on different data, so their figures do not compare.";
}

export function Differences({ jobs }) {
  const all = jobs.map(settingsOf);
  const names = [...new Set(all.flatMap((settings) => [...settings.keys()]))];
  const rows = names.filter((name) => differ(all.map((settings) => settings.get(name) ?? null))).map((id) => ({ id }));
  const column = (job, place) => ({
    title: jobName(job),
    kind: "prose",
    cell: ({ id }) => settingValue(id, all[place].get(id)),
  });
  const columns = [{ title: "Setting", cell: ({ id }) => labelOf(id) }, ...jobs.map(column)];
  return html`
    <${Card} title="What differs">
      ${
        rows.length
          ? html`<${Table} label="What differs" columns=${columns} rows=${rows} />`
          : html`<p class="faint">Their settings are the same.</p>`
      }
    <//>
  `;
}
