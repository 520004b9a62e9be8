// What differs between tasks in a job's results and in an evaluation.

import { count, counted, percent } from "../lib/format.js";
import { html } from "../lib/html.js";
import { scoreValue } from "../lib/scores.js";
import { Figures } from "../parts/blocks.js";
import { Scatter } from "../parts/scatter.js";

function Errors({ of: { scores, mean_mae: ofMean, within_interval: held, points } }) {
  const figures = [
    ["Mean error", scoreValue("mae", scores.mae), "measured"],
    ofMean !== undefined && ["Guessing the mean", scoreValue("mae", ofMean), "measured"],
    held !== undefined && ["Its 95% interval held", percent(held), "of the rows, measured"],
  ];
  return html`
    <div class="columns">
      <${Figures} entries=${figures.filter(Boolean)} /> ${points?.length > 0 && html`<${Scatter} points=${points} />`}
    </div>
  `;
}

function Redaction({ of: { redaction_missed: missed } }) {
  if (missed === undefined) return html`<p class="faint">These rows have no span, so redaction is not measured.</p>`;
  return html`<p>
    A redaction misses <b>${percent(missed)}</b> of the spans, wholly or in part (measured). It hides doubtful words
    too. Check a text before you share it.
  </p>`;
}

function Margins({ of: { scores, base_margin: base, reward_accuracy: favoured } }) {
  const figures = [
    ["Margin", scoreValue("margin", scores.margin), "measured"],
    base !== undefined && ["The base model's", scoreValue("margin", base), "measured"],
    favoured !== undefined && ["Training favoured the chosen reply", percent(favoured), "of the pairs, measured"],
  ];
  return html`
    <${Figures} entries=${figures.filter(Boolean)} />
    <p class="faint">Above 0, a token of the chosen reply is on average likelier than one of the rejected reply.</p>
  `;
}

const wrongRows =
  (order) =>
  ({ rows, scores }) => {
    const right = scores.accuracy ?? scores.exact_match ?? scores.recall_at_1 ?? scores.preference_accuracy;
    return `${count(rows * (1 - right))} of ${counted(rows, "row")}, ${order}`;
  };

const USUAL = {
  mistakesIn: wrongRows("the most confident first"),
  hint: "Often it is the file that is wrong, or two answers mean the same.",
};
const OWN = {
  reply: { hint: "Where a row has tools, only its calls are compared, and not what is said beside them." },
  number: {
    title: "How far off it is",
    Own: Errors,
    mistakesIn: () => "the largest errors first",
    hint: "On these rows it is further off than guessing the mean is on average.",
  },
  spans: { title: "Redaction", Own: Redaction, redacts: true },
  preference: {
    title: "How far the chosen replies lead",
    Own: Margins,
    mistakesIn: wrongRows("the unlikeliest chosen reply first"),
    hint: "The model finds the rejected reply likelier, so that stands here as what it said.",
  },
  search: {
    mistakesIn: wrongRows("the worst first"),
    hint: "Another passage came first. Often that one answers the query too.",
  },
};

/**
 * Returns `mistakesIn(scores)` and a `hint`, which head a job's mistakes, and whether its model `redacts`.
 * A task with figures of its own has `Own`, which draws them, and their `title`.
 */
export const resultsOf = (task) => ({ ...USUAL, ...OWN[task] });
