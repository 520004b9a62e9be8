"""What all families share below their heads: embeddings, one loop over the blocks, and norms around them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tiletune.engine.kernels.arrays import Array, Floats
from tiletune.engine.models.batch import Batch, Wanted
from tiletune.engine.models.layers import Embedding, Layer, Linear, Norm


class Block(ABC):
    """One block of a family, from (M, C) to the wanted rows of (M, C). Its layers are its attributes.

    `forward` may be called again on the same input, so it changes nothing in place, and keeps nothing but by
    `batch.save`. It computes only through its layers and `batch.ops`, so that a tape (kernels/tape.py) holds it all.
    """

    @abstractmethod
    def forward(self, x: Floats, batch: Batch, wanted: Wanted) -> Floats: ...

    @abstractmethod
    def backward(self, dx: Floats, batch: Batch, wanted: Wanted) -> Floats: ...

    def layers(self) -> dict[str, Layer]:
        return {attribute: value for attribute, value in vars(self).items() if isinstance(value, Layer)}

    def linear_layers(self) -> list[Linear]:
        return [layer for layer in self.layers().values() if isinstance(layer, Linear)]


@dataclass(eq=False, kw_only=True)
class Body:
    """Turns tokens into states. A family's config makes it, without tensors, and `load_model` fills them in."""

    tokens: Embedding
    positions: Embedding | None = None
    first_position: int = 0  # the row of `positions` for a sequence's first token
    types: Embedding | None = None  # of which every token takes the first row
    embedding_norm: Norm | None = None
    trains_embeddings: bool = True
    blocks: Sequence[Block]
    final_norm: Norm | None
    context_length: int
    key_width: int  # how many values a token's keys have in one block, over all heads
    frozen_blocks: int = 0  # so many of the first blocks have nothing trained in them or below them
    recompute: bool = False  # whether a block keeps only its input, and makes its activations again on the way back

    def forward(self, batch: Batch) -> Array:
        """Returns the final, normalised states of the batch's wanted rows."""
        x = batch.ops.taped(self._embed, batch)
        if self.embedding_norm:
            x = self.embedding_norm.forward(x, batch)
        for index, block in enumerate(self.blocks):
            forward = partial(block.forward, x, batch, self._wanted_of(block, batch))
            x = forward()
            if index < self.frozen_blocks:
                batch.forget()
            elif self.recompute and block is not self.blocks[-1]:  # the last block's are the first to be needed
                batch.set_aside(block, forward)
        return self.final_norm.forward(x, batch) if self.final_norm else x

    def backward(self, dstates: Floats, batch: Batch) -> None:
        """Adds to the gradient of every trained tensor below the head."""
        dx = self.final_norm.backward(dstates, batch) if self.final_norm else dstates
        for block in reversed(self.blocks[self.frozen_blocks :]):
            batch.restore(block)
            dx = block.backward(dx, batch, self._wanted_of(block, batch))
            if self.recompute:  # a gradient that stays in factors would keep the block's activations alive
                for layer in block.linear_layers():
                    for parameter in layer.parameters():
                        parameter.release_factors()
        if self.trains_embeddings:
            self.tokens.backward(dx, batch.tokens)
            if self.positions:
                self.positions.backward(dx, batch.positions)

    def _embed(self, batch: Batch) -> Floats:
        x = self.tokens.forward(batch.tokens)
        if self.types:
            x += self.types.forward(np.zeros(1, np.int32))
        return x + self.positions.forward(batch.positions + self.first_position) if self.positions else x

    def _wanted_of(self, block: Block, batch: Batch) -> Wanted:
        """Returns the rows that a block must give. The next block's attention needs them all."""
        return batch.wanted if block is self.blocks[-1] else Wanted()

    def embedding_layers(self) -> list[Layer]:
        return [layer for layer in (self.tokens, self.positions, self.types, self.embedding_norm) if layer]

    def layers(self) -> list[Layer]:
        in_blocks = [layer for block in self.blocks for layer in block.layers().values()]
        return [layer for layer in (*self.embedding_layers(), *in_blocks, self.final_norm) if layer]
