// One curve for each of several runs, in one chart.

import { html } from "../lib/html.js";
import { scoreUnit } from "../lib/scores.js";
import { Card } from "../parts/blocks.js";
import { Chart } from "../parts/chart.js";
import { Select } from "../parts/controls.js";

const CURVES = {
  valid_score: { title: "Score", style: "dots" },
  valid_loss: { title: "Validation loss", unit: "loss", style: "dots" },
  train_loss: { title: "Training loss", unit: "loss", style: "line" },
};
const AXES = {
  step: { title: "Step", field: "step" },
  time: { title: "Seconds", field: "elapsed_seconds" },
  joules: { title: "Joules", field: "elapsed_joules" },
};

/**
 * Offers the curves that any of the runs has, and names the runs that lack the chosen one.
 * The `query` names the curve to `show`, and the axis to draw it `by`.
 */
export function Curves({ runs, nameOf, query, change }) {
  const axis = Object.hasOwn(AXES, query.by) ? query.by : "step";
  const has = (run, name) => run.rows.some((row) => row.step && row[name] !== null); // step 0 is the base model's
  const isLine = (run, name) => has(run, name) && run.rows.length > 1;
  const offered = Object.keys(CURVES).filter((name) => runs.some((run) => isLine(run, name)));
  if (!offered.length) return null;

  const curve = offered.includes(query.show) ? query.show : offered[0];
  const scoreNames = runs.map(({ job }) => job.results.score_name).filter(Boolean);
  const { title, unit = scoreUnit(scoreNames), style } = CURVES[curve];
  const lines = runs
    .filter((run) => has(run, curve))
    .map((run) => ({
      label: nameOf(run),
      hue: run.hue,
      style,
      points: run.rows.map((row) => [row[AXES[axis].field], row[curve]]),
    }));
  const lacking = runs.filter((run) => !has(run, curve)).map(nameOf);
  const isEstimated = axis === "joules" && runs.some(({ job }) => job.results.energy?.source === "estimated");
  return html`
    <${Card} title=${title} basis=${isEstimated ? "measured, against estimated joules" : "measured"}>
      <div class="fields">
        <${Select}
          label="Show"
          value=${curve}
          choices=${offered.map((name) => [name, CURVES[name].title])}
          onChange=${(show) => change({ show })}
        />
        <${Select}
          label="Against"
          value=${axis}
          choices=${Object.keys(AXES).map((name) => [name, AXES[name].title])}
          onChange=${(by) => change({ by })}
        />
      </div>
      <${Chart} key=${axis} title=${title} xLabel=${AXES[axis].title} unit=${unit} height=${300} lines=${lines} />
      ${lacking.length > 0 && html`<p class="faint">No ${title.toLowerCase()} to draw for: ${lacking.join("; ")}.</p>`}
    <//>
  `;
}
