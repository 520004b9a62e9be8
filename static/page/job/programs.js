// The programs that load a job's download. FOLDER stands for the place where it was unzipped.
// The lines for other libraries are those of the download's own README.md, which the service gives.

import { literal } from "../lib/python.js";
import { isOfEncoder } from "../lib/results.js";
import { taskOf } from "../lib/tasks.js";

const SNIPPETS = await (await fetch("/snippets.json")).json();
const FOLDER = 'folder = "FOLDER"  # where you unzipped the download';
const TEXTS = 'texts = ["Your text"]';
export const PASSAGES = ["One passage", "Another passage"];

const WITH_CONFIDENCE = "list(zip(predictions, confidence.tolist()))";
// Each task has the `library` that loads it, what its lines leave to be printed, and any `more` for `tiletune.load`.
const USUAL = { library: "transformers", transformers: "predictions", onnx: "predictions" };
const OWN = {
  label: { transformers: "answers", onnx: WITH_CONFIDENCE, note: "the same label, but its score is not calibrated" },
  tags: { onnx: WITH_CONFIDENCE },
  spans: { more: "print(model.predict(inputs, redact=True)[0].redacted)\n" },
  search: {
    library: "sentence_transformers",
    transformers: "vectors",
    onnx: "vectors",
    more: 'print(model.embed(["Your text"]))\n',
  },
};

/** `input` is a text, or an object with the model's columns. */
function inTiletune(job, input) {
  const { has_prompts: hasPrompts, has_passages: hasPassages } = taskOf(job.task);
  const call = `model.predict(inputs${hasPassages ? `, passages=${literal(PASSAGES)}` : ""})[0]`;
  const asking = hasPrompts ? `inputs = ${literal([input])}\nprint(${call})` : 'print(model.generate("Your text"))';
  return `import tiletune\n\n${FOLDER}\nmodel = tiletune.load(folder)\n${asking}\n${OWN[job.task]?.more ?? ""}`;
}

function inLibrary(job, { library, transformers: shown, note }) {
  const code = SNIPPETS[job.task].transformers;
  return `import ${library}\n\n${FOLDER}\n${TEXTS}\n${code}\nprint(${shown})${note ? `  # ${note}` : ""}\n`;
}

const inOnnxRuntime = (
  job,
  { onnx: shown },
) => `import json, pathlib, onnxruntime, tokenizers  # pip install onnxruntime tokenizers

${FOLDER}
${TEXTS}
tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
tokenizer.encode_special_tokens = ${job.data.special_tokens ? "False" : "True"}
session = onnxruntime.InferenceSession(f"{folder}/model.onnx")

rows = tokenizer.encode_batch(texts)
fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
inputs = {each.name: [getattr(row, fields[each.name]) for row in rows] for each in session.get_inputs()}
${SNIPPETS[job.task].onnx}
print(${shown})
`;

/** Lists the programs for a download in one format, each with its title. */
export function programsFor(job, format, input) {
  const own = { ...USUAL, ...OWN[job.task] };
  if (format === "onnx") return [["Run it in ONNX Runtime", inOnnxRuntime(job, own)]];
  if (format !== "transformers") return [];
  const other = isOfEncoder(job) ? [[`Load it with ${own.library.replace("_", "-")}`, inLibrary(job, own)]] : [];
  return [["Load it with tiletune", inTiletune(job, input)], ...other];
}
