"""The labelling page's application. It has no token, so it must be bound to loopback."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from vda_dist.config.schema import Codec
from vda_dist.core.errors import VdaError
from vda_dist.data.labelled import NONE_OF_THESE
from vda_dist.inference.labelling.task import AnsweredElsewhere, Item, LabellingTask
from vda_dist.video.clips.cutting import playable
from vda_dist.video.decode_subprocess import isolated
from vda_dist.video.entries import UnreadableVideo
from vda_dist.web.access import refuse_other_sites
from vda_dist.web.middleware import LingeringClose
from vda_dist.web.page import page_response

# Another site's <video> or <script> sends no Origin. The first two headers make the browser withhold the answer.
_SHORT_SIDE = 480  # Of the videos that the page plays
_HEADERS = {
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Answer(BaseModel):
    """The label that the user gave to one video."""

    label: str
    skipped: bool = False
    was: str = ""  # The label that the page showed. If the file now has another, it is not replaced.


@dataclass(frozen=True)
class State:
    """Everything that the page shows. `none` is the label for no class, and `command` is what to run next."""

    file: str
    classes: list[str]
    none: str
    items: list[Item]
    command: str


def create_labelling_app(task: LabellingTask, command: str) -> FastAPI:
    """Return the application for labelling `task`. When all is answered, the page shows `command`."""
    app = FastAPI(
        openapi_url=None,
        dependencies=[Depends(refuse_other_sites)],
        exception_handlers={VdaError: _on_error, OSError: _on_error},
    )
    app.add_middleware(LingeringClose)

    @app.middleware("http")
    async def add_headers(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await call_next(request)
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    def index() -> Response:
        return page_response("labelling/page.html")

    @app.get("/state")
    def state() -> State:
        return State(str(task.file.location), task.classes, NONE_OF_THESE, task.items(), command)

    @app.post("/items/{item_id}")
    def answer(item_id: str, given: Answer) -> State:
        """Save an answer to the file, and only then return the new state."""
        item = next((item for item in task.items() if item.id == item_id), None)
        if not item:
            raise _not_listed(task)
        task.answer(replace(item, label=given.was), given.label, given.skipped)
        return state()

    @app.get("/items/{item_id}/video")
    def video(item_id: str, codec: Codec = "h264") -> Response:
        original = task.original(item_id)
        if not original:
            raise _not_listed(task)
        packing = replace(task.catalogue.videos.packing, codec=codec, short_side=_SHORT_SIDE)
        try:
            return Response(isolated(playable, original, packing), media_type="video/mp4")
        except UnreadableVideo as error:
            raise HTTPException(422, f"{original.entry.name} cannot be played: {error}.") from error

    return app


def _not_listed(task: LabellingTask) -> HTTPException:
    return HTTPException(404, f"That video is not listed in {task.file.location}.")


async def _on_error(_: Request, error: Exception) -> Response:
    if isinstance(error, AnsweredElsewhere):
        status = 409
    elif isinstance(error, OSError):
        status = 500
    else:
        status = 422
    return JSONResponse({"detail": str(error)}, status)
