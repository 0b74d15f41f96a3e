"""The FastAPI application. uvicorn and Ray Serve run the same one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from vda_dist.core.errors import UserError
from vda_dist.inference.events.finding import EventFinder, checked_hop
from vda_dist.inference.events.scored_windows import RecordingEnd
from vda_dist.inference.predictor import Predictor
from vda_dist.web import schemas
from vda_dist.web.access import TokenCheck, refuse_other_sites
from vda_dist.web.limits import Limits
from vda_dist.web.metrics import ServerMetrics
from vda_dist.web.middleware import LingeringClose, RequestMetrics
from vda_dist.web.page import render_page
from vda_dist.web.service import Classified, Service

Options = Annotated[schemas.Options, Query()]
_VIDEO = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_TAKES_A_VIDEO: dict[str, Any] = {
    "openapi_extra": {"requestBody": {"description": "One video file.", "required": True, "content": _VIDEO}},
    "responses": {"4XX": {"model": schemas.Refusal}, 503: {"model": schemas.Refusal}},
}


def create_app(predictor: Predictor, limits: Limits, token: str | None) -> FastAPI:
    """Return the application that serves `predictor`. With no `token`, the caller must bind it to loopback."""
    predictor.warn_if_nothing_is_rejected()
    metrics = ServerMetrics()
    service = Service(predictor, limits, metrics)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(service.close)

    app = FastAPI(
        title="vda_dist",
        version=version("vda_dist"),
        docs_url=None,  # These two pages load scripts from another host.
        redoc_url=None,
        lifespan=lifespan,
        dependencies=[] if token else [Depends(refuse_other_sites)],
        exception_handlers={
            UserError: _on_user_error,
            RequestValidationError: _on_bad_query,
            ClientDisconnect: _on_disconnect,
        },
    )
    app.add_middleware(RequestMetrics, metrics=metrics)
    app.add_middleware(LingeringClose)
    guarded = APIRouter(dependencies=[Depends(TokenCheck(token))] if token else [])

    @guarded.post("/predict", **_TAKES_A_VIDEO)
    async def predict(request: Request, options: Options) -> schemas.Predictions:
        """Classify a video. By default, only a long one is cut into windows."""
        video = await service.classify(request, options.window, options.hop, options.camera)
        rows = [vars(prediction) | {"label": prediction.shown_label} for prediction in video.predictions]
        return schemas.Predictions.model_validate({"predictions": rows, "skipped": _describe_skipped(video)})

    @guarded.post("/events", **_TAKES_A_VIDEO)
    async def events(request: Request, options: Options) -> schemas.Events:
        """Find when each action happens in a video, by merging overlapping windows."""
        if options.window == 0:
            raise HTTPException(422, "Events are found in windows. Give a window above 0 seconds, or leave it out.")
        window = options.window or predictor.window
        video = await service.classify_moving(request, window, checked_hop(window, options.hop), options.camera)
        path = video.predictions[0].path
        end = RecordingEnd(path, video.seconds if video.skipped else 0.0)
        finder = EventFinder([*video.predictions, end], predictor.threshold_of)
        found = [schemas.Event.model_validate(vars(event)) for event in finder]
        return schemas.Events(
            events=found,
            seconds=video.predictions[-1].end,
            skipped=_describe_skipped(video),
            unjudged_minutes=finder.unjudged_minutes,
            unjudged=[schemas.Unjudged.model_validate(vars(stretch)) for stretch in finder.watched[path].unjudged],
        )

    @guarded.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """Return the server's counts and times, in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    async def health() -> schemas.Health:
        """Answer once the model is loaded, however busy the server is."""
        return schemas.Health()

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return render_page(bool(token), limits)

    app.include_router(guarded)
    return app


def _describe_skipped(video: Classified[Any]) -> list[str]:
    return [f"{window.path}: {window.reason}" for window in video.skipped]


async def _on_user_error(_: Request, error: UserError) -> Response:
    return JSONResponse({"detail": str(error)}, 422)


async def _on_bad_query(_: Request, error: RequestValidationError) -> Response:
    name = error.errors()[0]["loc"][-1]
    return JSONResponse(
        {"detail": f"The query's `{name}` cannot be used. Give `window` and `hop`, in seconds, and `camera`."}, 422
    )


async def _on_disconnect(_: Request, error: ClientDisconnect) -> Response:
    """Answer 499, as proxies record for a client that has left. Only the metrics see this answer."""
    return Response(status_code=499)
