// The numbers that steer a reply, as they are typed.

import { readingsOf } from "../lib/numbers.js";

export const SAMPLING = {
  seed: { label: "Seed", inputmode: "numeric", fits: Number.isSafeInteger, wanted: "a whole number, such as 7" },
  temperature: {
    label: "Temperature",
    inputmode: "decimal",
    fits: (number) => number >= 0 && number <= 2,
    wanted: "a number from 0 to 2, such as 0.7",
  },
  max_tokens: {
    label: "Most tokens",
    inputmode: "numeric",
    fits: (number) => Number.isInteger(number) && number >= 1 && number <= 1e6,
    wanted: "a whole number from 1 to a million, such as 1000",
  },
};

/** Returns the `numbers` that are typed among the options, and `errors` for the texts that cannot be used, by name. */
export function readSampling(options) {
  const [numbers, errors] = [{}, {}];
  for (const [name, { inputmode, fits, wanted }] of Object.entries(SAMPLING)) {
    if (!options[name]?.trim()) continue;
    const readings = readingsOf(options[name], inputmode === "numeric").filter(fits);
    if (readings.length === 1) numbers[name] = readings[0];
    else errors[name] = { message: `Give ${wanted}, or leave it empty.` };
  }
  return { numbers, errors };
}
