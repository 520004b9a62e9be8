"""The route /v1/predictions, which gives a model's answer to each of some inputs."""

from contextlib import aclosing

from fastapi import APIRouter, Request, Response

from tiletune.app.answering.orders import PredictionOrder
from tiletune.app.answering.predicting import Predictions
from tiletune.app.api.answering import Answering
from tiletune.app.api.service import ServiceOf
from tiletune.app.api.streaming import while_connected
from tiletune.app.schemas.predictions import PredictionRequest

router = APIRouter(prefix="/v1", tags=["predictions"])


@router.post("/predictions", response_model=Predictions)
async def create_predictions(body: PredictionRequest, request: Request, service: ServiceOf) -> Response:
    """Answer each input as an evaluation would, with a confidence.

    A blank or unreadable input gets its own `error`, and does not fail the rest.
    """

    async def reply() -> Response:
        order = PredictionOrder(body.model, body.input, body.min_precision)
        async with aclosing(Answering(service, order).steps()) as steps:
            return Response((await anext(steps)).reply, media_type="application/json")

    return await while_connected(request, reply())
