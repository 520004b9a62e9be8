// A job's two losses in one chart, once there are two points to join.

import { html } from "../lib/html.js";
import { Chart } from "../parts/chart.js";

export function LossChart({ rows }) {
  if (rows.length < 2) return null;
  const points = (name) => rows.map((row) => [row.step, row[name]]);
  const lines = [{ label: "Training", hue: 2, style: "faint", points: points("train_loss") }];
  if (rows.some((row) => row.valid_loss !== null)) {
    lines.push({ label: "Validation", hue: 0, style: "dots", points: points("valid_loss") });
  }
  return html`<${Chart} title="Loss" unit="loss" lines=${lines} />`;
}
