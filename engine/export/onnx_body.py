"""Writes an encoder's body into an ONNX graph. B counts the texts, L is their padded length, and C is the width.

The operators come in the order in which ONNX Runtime's optimiser fuses a GELU and a scaled product. The states'
shapes are left undeclared, since with them it also fuses each residual sum with its norm, which is slower on a CPU.
"""

import math
from functools import partial

import numpy as np

from tiletune.engine.export.content import rows_of
from tiletune.engine.export.onnx_graph import FLOAT, Graph
from tiletune.engine.kernels.reference import Activation
from tiletune.engine.models.bert import BertBlock
from tiletune.engine.models.body import Block, Body
from tiletune.engine.models.layers import Attention, Embedding, Linear, Norm
from tiletune.engine.models.modernbert import ModernBertBlock
from tiletune.engine.models.rope import Rope
from tiletune.engine.models.weights import Weights
from tiletune.engine.text.task import EncoderUse

_HIDDEN = -10_000.0  # is added to the score of a key that is not to be seen, as in the first BERT


class BodyGraph:
    """Adds the inputs and the body to a graph, for texts that are padded on the right.

    A head starts from `states`, which is (B, L, C), or from `pooled`.
    """

    def __init__(self, graph: Graph, weights: Weights) -> None:
        self._graph, self._op, self._weights = graph, graph.op, weights
        op, body = graph.op, weights.config.body()
        self.width = body.tokens.width
        ids, self._mask = graph.input("input_ids"), graph.input("attention_mask")
        self._positions = op("Range", 0, op("Gather", op("Shape", ids), 1), 1)  # (L)
        is_seen = op("Cast", op("Unsqueeze", op("Unsqueeze", self._mask, [1]), [2]), to=FLOAT)  # (B, 1, 1, L)
        self._hidden: dict[int | None, str] = {None: op("Mul", op("Sub", 1.0, is_seen), _HIDDEN)}  # by window
        self._turns: dict[Rope, tuple[str, str]] = {}

        x = self._norm(body.embedding_norm, self._embed(body, ids))
        for block in body.blocks:
            x = self._block(block, x)
        self.states = self._norm(body.final_norm, x)

    def pooled(self, use: EncoderUse) -> str:
        """Returns (B, C): the state of each text's first token, or the mean of those that are not padding."""
        op = self._op
        if use.pooling == "cls":
            return op("Gather", self.states, 0, axis=1)
        mask = op("Cast", self._mask, to=FLOAT)
        shares = op("Unsqueeze", op("Div", mask, op("ReduceSum", mask, [1])), [1])  # (B, 1, L)
        return op("Squeeze", op("MatMul", shares, self.states), [1])

    def _embed(self, body: Body, ids: str) -> str:
        op, x = self._op, self._look_up(body.tokens, ids)
        if body.types:  # RoBERTa has a single type, which needs no input
            types = self._graph.input("token_type_ids") if body.types.rows > 1 else self._graph.constant(0)
            x = op("Add", x, self._look_up(body.types, types))
        if body.positions:
            x = op("Add", x, self._look_up(body.positions, op("Add", self._positions, body.first_position)))
        return x

    def _block(self, block: Block, x: str) -> str:
        if isinstance(block, BertBlock):
            return self._bert_block(block, x)
        assert isinstance(block, ModernBertBlock)
        return self._modernbert_block(block, x)

    def _bert_block(self, block: BertBlock, x: str) -> str:
        op, linear = self._op, self._linear
        attended = self._attend(block.attention, linear(block.q, x), linear(block.k, x), linear(block.v, x))
        x = self._norm(block.attention_norm, op("Add", linear(block.o, attended), x))
        hidden = self._gelu(linear(block.up, x), block.activation)
        return self._norm(block.mlp_norm, op("Add", linear(block.down, hidden), x))

    def _modernbert_block(self, block: ModernBertBlock, x: str) -> str:
        op, linear = self._op, self._linear
        q, k, v = self._graph.split(linear(block.qkv, self._norm(block.input_norm, x)), 3)
        x = op("Add", linear(block.o, self._attend(block.attention, q, k, v, block.rope)), x)
        gate, up = self._graph.split(linear(block.gate_and_up, self._norm(block.mlp_norm, x)), 2)
        return op("Add", linear(block.down, op("Mul", self._gelu(gate, block.activation), up)), x)

    def _attend(self, attention: Attention, q: str, k: str, v: str, rope: Rope | None = None) -> str:
        op, D = self._op, attention.head_size
        q, k, v = (op("Reshape", each, [0, 0, self.width // D, D]) for each in (q, k, v))  # each (B, L, H, D)
        if rope:
            q, k = self._rotate(rope, q), self._rotate(rope, k)
        scores = op("MatMul", op("Transpose", q, perm=[0, 2, 1, 3]), op("Transpose", k, perm=[0, 2, 3, 1]))
        scores = op("Add", op("Div", scores, math.sqrt(D)), self._hiding(attention.window))  # (B, H, L, L)
        attended = op("MatMul", op("Softmax", scores, axis=3), op("Transpose", v, perm=[0, 2, 1, 3]))
        return op("Reshape", op("Transpose", attended, perm=[0, 2, 1, 3]), [0, 0, self.width])

    def _hiding(self, window: int | None) -> str:
        """Returns what is added to the scores, to hide the padding and the keys outside a window."""
        if window not in self._hidden:
            op, places = self._op, self._op("Cast", self._positions, to=FLOAT)
            gaps = op("Abs", op("Sub", op("Unsqueeze", places, [1]), places))  # (L, L)
            self._hidden[window] = op("Where", op("Less", gaps, np.float32(window)), self._hidden[None], _HIDDEN)
        return self._hidden[window]

    def _rotate(self, rope: Rope, x: str) -> str:
        """Turns each pair of values, of which one is in a head's first half and one in its second."""
        op = self._op
        if rope not in self._turns:
            frequencies = rope.parameters.frequencies(rope.head_size)
            places = op("Unsqueeze", op("Cast", self._positions, to=FLOAT), [1, 2])
            angles = op("Mul", places, np.concatenate([-frequencies, frequencies]))  # (L, 1, D)
            self._turns[rope] = op("Cos", angles), op("Sin", angles)
        (cosine, sine), (first, second) = self._turns[rope], self._graph.split(x, 2)
        return op("Add", op("Mul", x, cosine), op("Mul", op("Concat", second, first, axis=-1), sine))

    def _gelu(self, x: str, activation: Activation) -> str:
        op = self._op
        if activation == "erf_gelu":
            curve = op("Erf", op("Div", x, math.sqrt(2)))
        else:
            cubic = op("Add", x, op("Mul", op("Pow", x, 3.0), 0.044715))
            curve = op("Tanh", op("Mul", cubic, math.sqrt(2 / math.pi)))
        return op("Mul", op("Mul", x, op("Add", curve, 1.0)), 0.5)

    def _linear(self, layer: Linear, x: str) -> str:
        name = f"{layer.name}.weight"
        rows = partial(rows_of, self._weights, name, lambda _, matrix: matrix.T if layer.transposed else matrix)
        product = self._op("MatMul", x, self._graph.weight(name, (layer.inputs, layer.outputs), rows))
        return self._op("Add", product, self._tensor(f"{layer.name}.bias")) if layer.has_bias else product

    def _norm(self, layer: Norm | None, x: str) -> str:
        if not layer:
            return x
        return self._op("LayerNormalization", x, *map(self._tensor, layer.shapes()), axis=-1, epsilon=layer.epsilon)

    def _look_up(self, table: Embedding, indices: str) -> str:
        return self._op("Gather", self._tensor(f"{table.name}.weight"), indices)

    def _tensor(self, name: str) -> str:
        return self._graph.weight(name, self._weights.shapes[name], partial(rows_of, self._weights, name))
