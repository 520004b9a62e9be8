// A sweep: which of its jobs is the best and how surely, their ranking, and their curves in one chart.

import { RANK, SCORE, STATUS, TIME, VALIDATION_LOSS, inOrderOf, nameColumn } from "../compare/columns.js";
import { Curves } from "../compare/curves.js";
import { useRuns } from "../compare/runs.js";
import { combinationInWords } from "../compare/setting_words.js";
import { useAction } from "../lib/action.js";
import { SWEEPS, pathOf, post, remove } from "../lib/api.js";
import { count, counted, date, loss, sweepName } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useGet } from "../lib/resource.js";
import { earlierStepOf, isOutOfFold } from "../lib/results.js";
import { href, leave, useQuery } from "../lib/route.js";
import { scoreInterval, scoreValue } from "../lib/scores.js";
import { hasEnded } from "../lib/state.js";
import { Card, Failure, Heading, Message, Notice, Pending } from "../parts/blocks.js";
import { Button } from "../parts/controls.js";
import { Progress, Status } from "../parts/status.js";
import { Table, minor } from "../parts/table.js";

const QUESTIONS = {
  cancel: "Cancel this sweep's unfinished jobs? Those that have succeeded keep their models.",
  delete: "Delete this sweep with all its jobs and their models, the best one too?",
};
const MAY_BE_CHANCE = "The best score is within the 95% interval of the next, so its lead may be chance.";
const STEPS = { title: "Steps", kind: "number", cell: (run) => `${count(run.step)} of ${count(run.total_steps)}` };

function Winner({ sweep, runs }) {
  const best = sweep.ranking.find(({ job }) => job === sweep.best_job);
  if (!best) return html`<p class="lead"><${Message} text=${sweep.summary} /></p>`;
  const run = runs.find(({ id }) => id === best.job);
  const earlier = run && earlierStepOf(run.job);
  const figure =
    best.score === null
      ? `a validation loss of ${loss(best.valid_loss)}`
      : `a score of ${scoreValue(sweep.ranked_by, best.score)} (95% interval: ${scoreInterval(sweep.ranked_by, best.score_interval)})`;
  return html`
    <p class="lead">
      The best${hasEnded(sweep) ? "" : " so far"} is
      <a href=${href(`jobs/${best.job}`)}>${combinationInWords(run ?? best)}</a>, with
      ${figure}${earlier && `, at ${earlier}`}.
      ${sweep.best_within_interval === false && "That is above the interval of the next."}
    </p>
    ${sweep.best_within_interval && html`<${Notice} text=${MAY_BE_CHANCE} />`}
  `;
}

function Ranking({ sweep, runs, initial }) {
  const [query, change] = useQuery(initial);
  const ranked = inOrderOf(sweep.ranking, runs);
  const hasScores = ranked.some((run) => run.score !== null);
  const read = runs.map(({ job }) => job).filter((job) => job.data_summary);
  const ways = [...new Set(read.map((job) => (isOutOfFold(job) ? "out of fold" : "on the held-out data")))];
  const columns = [
    RANK,
    nameColumn("Settings", combinationInWords),
    hasScores && SCORE,
    hasScores ? minor(VALIDATION_LOSS) : VALIDATION_LOSS,
    STATUS,
    minor(STEPS),
    minor(TIME),
  ];
  return html`
    <${Card} title="Ranking" basis="measured ${ways.join(" or ")}">
      <${Winner} sweep=${sweep} runs=${ranked} />
      <${Table}
        label="Ranking"
        columns=${columns}
        rows=${ranked}
        sortedBy=${query.sort ?? RANK.title}
        onSort=${(sort) => change({ sort })}
      />
    <//>
    <${Curves} runs=${ranked} nameOf=${combinationInWords} query=${query} change=${change} />
  `;
}

function Sweep({ sweep, query }) {
  const path = pathOf(SWEEPS, sweep.id);
  const runs = useRuns(sweep.jobs, { isLive: !hasEnded(sweep) });
  const steering = useAction(async (verb) => {
    if (verb === "cancel") return post(`${path}/cancel`);
    await remove(path);
    leave(`sweeps/${sweep.id}`, "sweeps");
  });
  const [label, verb] = hasEnded(sweep) ? ["Delete", "delete"] : ["Cancel", "cancel"];
  const ended = sweep.ranking.filter(hasEnded).length;
  return html`
    <${Heading} title=${sweepName(sweep)} badge=${html`<${Status} of=${sweep} isLive />`}>
      <${Button}
        label=${label}
        isOff=${steering.isBusy}
        onClick=${() => confirm(QUESTIONS[verb]) && steering.run(verb)}
      />
    <//>
    <p class="faint byline">
      ${counted(sweep.jobs.length, "job")} · ${date(sweep.created_at)}
      ${sweep.early_stopping && "· trailing jobs are stopped early"}
    </p>
    ${!hasEnded(sweep) && html`<${Progress} of=${sweep} unit="Jobs ended:" done=${ended} total=${sweep.jobs.length} />`}
    <${Failure} of=${steering} />
    ${runs.earlier ? html`<${Ranking} sweep=${sweep} runs=${runs.earlier} initial=${query} />` : html`<${Pending} of=${runs} />`}
  `;
}

export function SweepView({ id, query }) {
  const sweep = useGet(pathOf(SWEEPS, id), { everyMs: 2000 });
  return sweep.data ? html`<${Sweep} sweep=${sweep.data} query=${query} />` : html`<${Pending} of=${sweep} />`;
}
