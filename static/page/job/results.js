// Whether the model is good: its score beside its start's, what it can answer alone, and where it goes wrong.
// A task that has no score leads with its loss and its samples.

import { count, counted, loss } from "../lib/format.js";
import { html, useState } from "../lib/html.js";
import { earlierStepOf, figuresOf, isHeadOnly, isOutOfFold, startOf } from "../lib/results.js";
import { href, useQuery } from "../lib/route.js";
import { scoreClaim, scoreInterval, scoreName, scoreUnit, scoreValue } from "../lib/scores.js";
import { hasEnded } from "../lib/state.js";
import { Answers } from "../parts/answers.js";
import { Bar, Card, Fold, Notice, Pending } from "../parts/blocks.js";
import { Breakdown, Scores } from "../parts/breakdown.js";
import { Chart } from "../parts/chart.js";
import { Button } from "../parts/controls.js";
import { resultsOf } from "./by_task.js";
import { LossChart } from "./loss_chart.js";
import { PrecisionCard } from "./precision.js";
import { useScores } from "./report.js";
import { Samples } from "./samples.js";
import { verdictOn } from "./verdict.js";

const MISTAKES_AT_FIRST = 5;

const OUT_OF_FOLD =
  "Out of fold means that each row was scored by a model that was trained without it. The job's own model is trained on all of them.";

/** Tells whether the figures at `step` are those of an encoder's first step, so that none came before them. */
const isAtStart = ({ results }, step) =>
  results.initial_step > 0 && (results.chosen_step ?? step) <= results.initial_step;

function scoreInWords(job, step) {
  const { results, status } = job;
  const { score, score_interval: range } = figuresOf(job);
  const rows = isOutOfFold(job)
    ? `${counted(results.score_rows, "row")}, out of fold`
    : counted(results.score_rows, "held-out row");
  const name = results.score_name;
  const claim = (value) => scoreClaim(job.task, name, value, rows);
  if (!step || !range) return `Before training, the base model ${claim(results.initial_score)}.`;
  const subject = status === "succeeded" ? "The trained model" : `At step ${count(step)}, the model`;
  const before = isAtStart(job, step)
    ? ""
    : `, where the ${startOf(job)} got ${scoreValue(name, results.initial_score)}`;
  return `${subject} ${claim(score)} (95% interval: ${scoreInterval(name, range)})${before}.`;
}

function lossInWords(job, step) {
  const [before, now] = [job.results.initial_valid_loss, figuresOf(job).valid_loss];
  if (before === null) {
    const isDue = isOutOfFold(job) || job.data_summary?.validation.tokens > 0;
    const reason = isDue ? "No step has been checked" : "Nothing is held out";
    return `${reason}, so there is only the training loss: ${loss(job.results.train_loss)}. Lower is better.`;
  }
  if (!step || now === null)
    return `Before training, the loss on the held-out data is ${loss(before)}. Lower is better.`;
  const moved = now <= before ? "fallen" : "risen";
  return `On the held-out data, the loss has ${moved} from ${loss(before)} to ${loss(now)}. Lower is better.`;
}

/** Says which step is the job's model, and what the last one came to. Returns null if they are the same. */
function choiceInWords(job) {
  const earlier = earlierStepOf(job);
  const { score_name: name, score, valid_loss: validLoss } = job.results;
  const last =
    score === null ? `a loss of ${loss(validLoss)}` : `${scoreValue(name, score)}, with a loss of ${loss(validLoss)}`;
  const what = isAtStart(job) ? `, the ${startOf(job)}` : "";
  return (
    earlier &&
    `The model is ${earlier}${what}, since the later steps did worse: the last one had ${last}. ` +
      "It was picked on this very data, which flatters it a little."
  );
}

function Score({ job, rows, step, children }) {
  const { score, score_interval: range } = figuresOf(job);
  const { score_name: name, initial_score: base, majority_score: majority } = job.results;
  const bar = (label, share, isTrained = false) => html`
    <li>
      <span>${label}</span> <b>${scoreValue(name, share)}</b>
      <${Bar} share=${share} interval=${isTrained && range} isMuted=${!isTrained} />
    </li>
  `;
  const curve = {
    label: scoreName(name),
    hue: 0,
    style: "dots",
    points: rows.map((row) => [row.step, row.valid_score]),
  };
  const start = startOf(job).replace(/^./, (letter) => letter.toUpperCase());
  const hasCurve = rows.filter((row) => row.valid_score !== null).length > 1;
  return html`
    <${Card} title=${scoreName(name)} basis="measured">
      <p class="lead">${scoreInWords(job, step)}</p>
      <div class="columns">
        <ul class="scores">
          ${step > 0 && bar("Trained model", score, true)} ${!isAtStart(job, step) && bar(start, base)}
          ${majority !== null && bar("Always the commonest label", majority)}
        </ul>
        ${hasCurve && html`<${Chart} title="Score" unit=${scoreUnit([name])} height=${170} lines=${[curve]} />`}
      </div>
      ${isOutOfFold(job) && html`<p class="faint">${OUT_OF_FOLD}</p>`} ${children}
    <//>
  `;
}

function Details({ job, query }) {
  const [showsAll, setShowsAll] = useState(false);
  const scores = useScores(job);
  if (scores.error?.code === "not_scored") return null;
  if (!scores.data) return html`<${Pending} of=${scores} />`;
  const { step, mistakes, scores: figures } = scores.data;
  const { title, Own, mistakesIn, hint } = resultsOf(job.task);
  const more = showsAll ? "Show fewer" : `Show ${count(mistakes.length - MISTAKES_AT_FIRST)} more`;
  return html`
    ${Own && html`<${Card} title=${title} basis="measured at step ${count(step)}"><${Own} of=${scores.data} /><//>`}
    <${PrecisionCard} job=${job} scores=${scores.data} query=${query} />
    <${Card} title="Where it goes wrong" basis="measured at step ${count(step)}"
      ><${Scores} of=${figures} /><${Breakdown} task=${job.task} of=${scores.data}
    /><//>
    <${Card} title="Mistakes" basis=${mistakesIn(scores.data)}>
      <p class="faint">${mistakes.length ? hint : "There are none."}</p>
      <${Answers}
        label="Mistakes"
        task=${job.task}
        rows=${showsAll ? mistakes : mistakes.slice(0, MISTAKES_AT_FIRST)}
      />
      ${
        mistakes.length > MISTAKES_AT_FIRST &&
        html`<${Button} kind="quiet" label=${more} onClick=${() => setShowsAll(!showsAll)} />`
      }
    <//>
  `;
}

const OtherSettings = ({ job }) => html`<a href=${href("new", { from: job.id })}>Change the settings in a new job</a>`;

const HeadOnly = ({ job }) => html`
  <${Notice}
    tone="plain"
    text="The model is a head on the frozen encoder. To fine-tune the encoder too, give \`n_epochs\`."
  >
    <${OtherSettings} job=${job} />
  <//>
`;

function Verdict({ job, text, step }) {
  const better = step && html`<a href=${href(`jobs/${job.id}/use`, { checkpoint: step })}>Use step ${count(step)}</a>`;
  return html`<${Notice} text=${text}
    ><span class="row">${better} <${OtherSettings} job=${job} /></span
  ><//>`;
}

export function ResultsTab({ job, metrics, initial }) {
  const query = useQuery(initial);
  if (!metrics.data) return html`<${Pending} of=${metrics} />`;
  const rows = metrics.data.data;
  if (!rows.length) {
    return html`<p class="faint">
      ${hasEnded(job) ? "It ended before its first step." : "Results appear as it trains."}
    </p>`;
  }
  const isChecked = figuresOf(job).valid_loss !== null; // the job and its rows are not read at the same moment
  const step = (isChecked && rows.findLast((row) => row.valid_loss !== null)?.step) || job.results.initial_step;
  const verdict = verdictOn(job, rows);
  const choice = choiceInWords(job);
  const warnings = job.data_summary?.warnings ?? [];
  const notes = html`
    ${isHeadOnly(job) && html`<${HeadOnly} job=${job} />`} ${choice && html`<${Notice} tone="plain" text=${choice} />`}
    ${verdict && html`<${Verdict} job=${job} ...${verdict} />`}
    ${
      warnings.length > 0 &&
      html`<${Fold} title="${counted(warnings.length, "warning")} about the data">
        ${warnings.map((warning) => html`<${Notice} text=${warning} />`)}
        <p><${OtherSettings} job=${job} /></p>
      <//>`
    }
  `;
  if (job.results.score !== null) {
    return html`
      <${Score} job=${job} rows=${rows} step=${step}>${notes}<//>
      ${step > 0 && html`<${Details} job=${job} query=${query} />`}
    `;
  }
  return html`
    <${Card} title="Loss" basis="measured">
      <p class="lead">${lossInWords(job, step)}</p>
      <${LossChart} rows=${rows} />
      ${notes}
    <//>
    <${Samples} job=${job} />
  `;
}
