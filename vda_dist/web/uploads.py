"""Receiving a video as a request's body, within the limits of size and time."""

import asyncio
import io

from fastapi import HTTPException, Request

from vda_dist.web.limits import Limits

HOW_TO_SEND = "Send the bytes of one video file as the body, as `curl --data-binary @video.mp4` does."


def check_size(size: int, limits: Limits) -> None:
    """Answer 413 if an upload of `size` bytes is over the limit."""
    if size > limits.max_megabytes * 1e6:
        raise HTTPException(
            413, f"The upload is over the limit of {limits.max_megabytes:g} MB. Cut it, or raise --max-megabytes."
        )


async def receive_video(request: Request, limits: Limits) -> bytes:
    """Return the request's body.

    Clients set the content type carelessly, so a multipart form is refused only if the body also starts like one.
    """
    body = io.BytesIO()
    clock = asyncio.get_running_loop().time
    began = clock()
    is_form = request.headers.get("content-type", "").lower().startswith("multipart/")
    try:
        async with asyncio.timeout(limits.max_pause) as deadline:
            async for chunk in request.stream():
                if is_form and not body.tell() and chunk.startswith(b"--"):
                    raise HTTPException(415, f"The body is a multipart form. {HOW_TO_SEND}")
                check_size(body.tell() + len(chunk), limits)
                body.write(chunk)
                # At the slowest allowed rate, the bytes so far would have arrived by this time.
                due = began + body.tell() / (limits.min_upload_rate * 1e3)
                deadline.reschedule(min(clock(), due) + limits.max_pause)
    except TimeoutError as error:
        raise HTTPException(
            408,
            f"The upload paused for {limits.max_pause:g} seconds, or was slower than {limits.min_upload_rate:g} kB "
            "a second. Send it again, or change --max-pause or --min-upload-rate.",
        ) from error
    if not body.tell():
        raise HTTPException(400, f"The body is empty. {HOW_TO_SEND}")
    return body.getvalue()
