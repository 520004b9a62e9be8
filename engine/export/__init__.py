"""A trained model in the formats of transformers, peft, llama.cpp and ONNX."""
