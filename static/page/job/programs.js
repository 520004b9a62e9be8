// The programs that load a job's download. FOLDER stands for the place where it was unzipped.

const FOLDER = 'folder = "FOLDER"  # where you unzipped the download';

export const PIPELINE = `from transformers import pipeline

${FOLDER}
classify = pipeline("text-classification", model=folder)
print(classify("Your text", truncation=True))  # the same label, but its score is not calibrated
`;

export const onnxProgram = (job) => `import json, pathlib, onnxruntime, tokenizers  # pip install onnxruntime tokenizers

${FOLDER}
labels = json.loads(pathlib.Path(folder, "config.json").read_bytes())["id2label"]
tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
tokenizer.encode_special_tokens = ${job.data.special_tokens ? "False" : "True"}
session = onnxruntime.InferenceSession(f"{folder}/model.onnx")

rows = tokenizer.encode_batch(["Your text"])
fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
inputs = {each.name: [getattr(row, fields[each.name]) for row in rows] for each in session.get_inputs()}
logits, confidence = session.run(["logits", "confidence"], inputs)
print([(labels[str(best)], float(sure)) for best, sure in zip(logits.argmax(axis=1), confidence)])
`;
