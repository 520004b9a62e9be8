"""The routes /v1/predictions and /v1/embeddings, which give a model's answer to each of some inputs."""

from contextlib import aclosing

from fastapi import APIRouter, Request, Response

from tiletune.app.answering.encoding import Embeddings
from tiletune.app.answering.orders import AnyOrder, EmbeddingOrder, PredictionOrder
from tiletune.app.answering.predicting import Predictions
from tiletune.app.api.answering import Answering
from tiletune.app.api.service import Service, ServiceOf
from tiletune.app.api.streaming import while_connected
from tiletune.app.schemas.predictions import EmbeddingRequest, PredictionRequest

router = APIRouter(prefix="/v1", tags=["predictions"])


@router.post("/predictions", response_model=Predictions)
async def create_predictions(body: PredictionRequest, request: Request, service: ServiceOf) -> Response:
    """Answer each input as an evaluation would, with a confidence.

    A blank or unreadable input gets its own `error`, and does not fail the rest.
    """
    order = PredictionOrder(body.model, body.input, body.min_precision, body.redact, body.passages)
    return await while_connected(request, _reply(service, order))


@router.post("/embeddings", response_model=Embeddings)
async def create_embeddings(body: EmbeddingRequest, request: Request, service: ServiceOf) -> Response:
    """Give each text its vector, from any encoder."""
    texts = [body.input] if isinstance(body.input, str) else body.input
    order = EmbeddingOrder(body.model, texts, body.dimensions, as_base64=body.encoding_format == "base64")
    return await while_connected(request, _reply(service, order))


async def _reply(service: Service, order: AnyOrder) -> Response:
    async with aclosing(Answering(service, order).steps()) as steps:
        return Response((await anext(steps)).reply, media_type="application/json")
