"""Writes an encoder as an ONNX model: the body, and on it the outputs of its task."""

from collections.abc import Callable

import numpy as np

from tiletune.engine.export.content import Content
from tiletune.engine.export.onnx_body import BodyGraph
from tiletune.engine.export.onnx_graph import Graph
from tiletune.engine.models.calibration import LEAST_FAMILIARITY, Calibration, logit
from tiletune.engine.models.weights import HEAD_FILE, Weights
from tiletune.engine.objectives.pooled import EPSILON
from tiletune.engine.text.settings import damaged
from tiletune.engine.text.task import Task, TaskName


def model_files(weights: Weights, task: Task) -> dict[str, Content]:
    """Returns model.onnx, with any adapter fused."""
    graph = Graph()
    _OUTPUTS[task.name](graph, BodyGraph(graph, weights), weights, task)
    return graph.files()


def _label_outputs(graph: Graph, body: BodyGraph, weights: Weights, task: Task) -> None:
    """Adds each label's logit, and tiletune's confidence in the best label."""
    vectors = _vectors(graph, body, task)
    logits = _logits(graph, vectors, weights)
    confidence = _best_probability(graph, logits, len(task.labels))
    if weights.calibration_file:
        confidence = _calibrated(graph, Calibration.read(weights.calibration_file), confidence, vectors)
    graph.output("logits", logits, ["batch", len(task.labels)])
    graph.output("confidence", confidence, ["batch"])


_OUTPUTS: dict[TaskName, Callable[[Graph, BodyGraph, Weights, Task], None]] = {"label": _label_outputs}


def _vectors(graph: Graph, body: BodyGraph, task: Task) -> str:
    """Returns what a pooled head reads: the pooled states, centred and scaled."""
    assert task.encoder
    return graph.op("LayerNormalization", body.pooled(task.encoder), np.ones(body.width), axis=-1, epsilon=EPSILON)


def _logits(graph: Graph, x: str, weights: Weights) -> str:
    """Applies the head to the last axis."""
    if not (head := weights.head_file):
        raise damaged(HEAD_FILE, "it is missing")
    return graph.op("Add", graph.op("MatMul", x, head.read("weight").T), head.read("bias"))


def _best_probability(graph: Graph, logits: str, labels: int) -> str:
    """Returns 1 less the other labels' probabilities. Near 1, that is exact where a softmax's own last bit is not."""
    op = graph.op
    is_best = op("Equal", op("ArgMax", logits, axis=1), np.arange(labels))
    return op("Sub", 1.0, op("ReduceSum", op("Where", is_best, 0.0, op("Softmax", logits)), [1], keepdims=0))


def _calibrated(graph: Graph, calibration: Calibration, probability: str, vectors: str) -> str:
    """Computes `Calibration.confidence`."""
    op, (slope, shift), (near, far) = graph.op, calibration.line, calibration.reach
    log_odds = op("Clip", op("Log", op("Div", probability, op("Sub", 1.0, probability))), logit(0), logit(1))
    rescaled = op("Sigmoid", op("Add", op("Mul", log_odds, slope), shift))
    familiarity = op("Div", op("Sub", far, _distances(graph, calibration, vectors)), far - near)
    return op("Mul", rescaled, op("Clip", familiarity, LEAST_FAMILIARITY, 1.0))


def _distances(graph: Graph, calibration: Calibration, vectors: str) -> str:
    """Computes `Calibration.distances`. The nearest centre is found first, since the squares cancel in float32."""
    op, axes, centres = graph.op, calibration.axes, calibration.centres
    x = op("Sub", vectors, op("MatMul", op("MatMul", vectors, axes.T), axes))
    nearness = op("Sub", op("MatMul", x, centres.T), (centres * centres).sum(axis=1) / 2)
    nearest = op("Gather", centres, op("ArgMax", nearness, axis=1, keepdims=0))
    return op("ReduceL2", op("Sub", x, nearest), axes=[1], keepdims=0)
