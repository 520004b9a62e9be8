"""Writes an encoder as an ONNX model: the body, and on it the outputs of its task."""

from collections.abc import Callable

import numpy as np

from tiletune.engine.export.content import Content
from tiletune.engine.export.onnx_body import BodyGraph
from tiletune.engine.export.onnx_graph import Graph
from tiletune.engine.export.outputs import OUTPUTS, calibration_of, fitted_of, folded_head
from tiletune.engine.models.calibration import LEAST_FAMILIARITY, Calibration, logit
from tiletune.engine.models.weights import Weights
from tiletune.engine.objectives.pooled import EPSILON
from tiletune.engine.tasks.encoder import use_of
from tiletune.engine.tasks.tags import LEAST_LISTED, LISTED
from tiletune.engine.text.task import Task, TaskName


def model_files(weights: Weights, task: Task) -> dict[str, Content]:
    """Returns model.onnx, with any adapter fused."""
    graph = Graph()
    _ADD_OUTPUTS[task.name](graph, BodyGraph(graph, weights), weights, task)
    return graph.files()


def _label_outputs(graph: Graph, body: BodyGraph, weights: Weights, task: Task) -> None:
    """Adds each label's logit, and tiletune's confidence in the best label."""
    vectors = _normalised(graph, body, body.pooled(use_of(task)))
    logits = _head(graph, vectors, weights, task)
    confidence = _best_probability(graph, logits, len(task.labels))
    graph.output("logits", logits, ["batch", len(task.labels)])
    graph.output("confidence", _calibrated(graph, calibration_of(weights), confidence, vectors), ["batch"])


def _tag_outputs(graph: Graph, body: BodyGraph, weights: Weights, task: Task) -> None:
    """Adds each tag's logit, which is over 0 if the tag is given, and tiletune's confidence in the whole set."""
    op, calibration = graph.op, calibration_of(weights)
    vectors = _normalised(graph, body, body.pooled(use_of(task)))
    logits = _head(graph, vectors, weights, task)
    likeliest = graph.largest(logits, min(LEAST_LISTED, len(task.labels)))
    least = op("Min", op("ReduceMin", likeliest, axes=[1]), logit(LISTED) + (fitted_of(calibration) or 0))
    doubts = op("Where", op("Less", logits, least), 0.0, op("Softplus", op("Neg", op("Abs", logits))))
    confidence = op("Exp", op("Neg", op("ReduceSum", doubts, [1], keepdims=0)))
    graph.output("logits", logits, ["batch", len(task.labels)])
    graph.output("confidence", _calibrated(graph, calibration, confidence, vectors), ["batch"])


def _number_outputs(graph: Graph, body: BodyGraph, weights: Weights, task: Task) -> None:
    """Adds the number, and its interval if the model has one."""
    assert task.scale
    numbers = _head(graph, _normalised(graph, body, body.pooled(use_of(task))), weights, task)
    graph.output("number", graph.op("Squeeze", numbers, [1]), ["batch"])
    if (spreads := fitted_of(calibration_of(weights))) is not None:
        graph.output(
            "interval", graph.op("Add", numbers, np.array([-1, 1]) * spreads * task.scale.spread), ["batch", 2]
        )


def _span_outputs(graph: Graph, body: BodyGraph, weights: Weights, task: Task) -> None:
    logits = _head(graph, _normalised(graph, body, body.states), weights, task)
    graph.output("logits", logits, ["batch", "length", len(OUTPUTS[task.name].names(task))])


def _search_outputs(graph: Graph, body: BodyGraph, _weights: Weights, task: Task) -> None:
    graph.output("embedding", graph.op("LpNormalization", body.pooled(use_of(task)), axis=1), ["batch", body.width])


_ADD_OUTPUTS: dict[TaskName, Callable[[Graph, BodyGraph, Weights, Task], None]] = {
    "label": _label_outputs,
    "tags": _tag_outputs,
    "number": _number_outputs,
    "spans": _span_outputs,
    "search": _search_outputs,
}


def _normalised(graph: Graph, body: BodyGraph, states: str) -> str:
    """Returns what a head reads of some states: each of them, centred and scaled."""
    return graph.op("LayerNormalization", states, np.ones(body.width), axis=-1, epsilon=EPSILON)


def _head(graph: Graph, x: str, weights: Weights, task: Task) -> str:
    """Applies the head to the last axis."""
    weight, bias = folded_head(weights, task)
    return graph.op("Add", graph.op("MatMul", x, weight.T), bias)


def _best_probability(graph: Graph, logits: str, labels: int) -> str:
    """Returns 1 less the other labels' probabilities. Near 1, that is exact where a softmax's own last bit is not."""
    op = graph.op
    is_best = op("Equal", op("ArgMax", logits, axis=1), np.arange(labels))
    return op("Sub", 1.0, op("ReduceSum", op("Where", is_best, 0.0, op("Softmax", logits)), [1], keepdims=0))


def _calibrated(graph: Graph, calibration: Calibration | None, probability: str, vectors: str) -> str:
    """Computes `Calibration.confidence`."""
    if not calibration:
        return probability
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
