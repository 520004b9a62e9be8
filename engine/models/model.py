"""A model, which is a body and a head."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from tiletune.engine.models.body import Body
from tiletune.engine.models.calibration import Calibration
from tiletune.engine.models.heads import Head, PooledHead, VocabularyHead
from tiletune.engine.models.layers import Layer, Linear
from tiletune.engine.tensor_file import Shape

H = TypeVar("H", bound=Head)


@dataclass(eq=False)
class Model(Generic[H]):
    body: Body
    head: H
    calibration: Calibration | None = None  # of a label model that has been scored

    def layers(self) -> list[Layer]:
        """Lists each layer once. A checkpoint, and the sum of the gradient's norm, follow this order."""
        return list(dict.fromkeys([self.body.tokens, *self.head.layers(), *self.body.layers()]))

    def linear_layers(self) -> list[Linear]:
        return [layer for layer in self.layers() if isinstance(layer, Linear)]

    def shapes(self) -> dict[str, Shape]:
        """Returns each tensor's shape, in the order of an export: embeddings, norms, linear layers, the head's own."""
        in_body = sorted(self.body.layers(), key=lambda layer: isinstance(layer, Linear))
        return {name: shape for layer in (*in_body, *self.head.layers()) for name, shape in layer.shapes().items()}


CausalModel = Model[VocabularyHead]
PooledModel = Model[PooledHead]
