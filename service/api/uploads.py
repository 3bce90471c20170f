"""Images from a request's body, as multipart files or as base64 in JSON."""

import asyncio
import base64
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from fastapi import Request
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from clipshift.service import jobs, limits
from clipshift.service.api import metrics
from clipshift.service.api.failures import problem
from clipshift.service.api.schema import ImageFailure
from clipshift.service.errors import ServiceError
from clipshift.service.images import decoding
from clipshift.service.spec import Model, parse

SMALL_BODY = 128_000  # bytes of JSON that parse sooner than a thread could take them

# Its own pool, which bounds the memory of decoding and leaves the shared one free for probes.
_decoders = ThreadPoolExecutor(min(16, os.cpu_count() or 1), "decode")


@dataclass(frozen=True)
class Upload:
    content: bytes | str  # text is base64 or a data URI
    filename: str | None = None

    def decode(self, recipe: jobs.Preprocessing) -> jobs.Image | ServiceError:
        try:
            data = _from_base64(self.content) if isinstance(self.content, str) else self.content
            return decoding.decode(data, recipe)
        except ServiceError as error:
            return error


def _from_base64(text: str) -> bytes:
    if text.startswith(("http://", "https://")):
        raise ServiceError("invalid_image", "The service fetches no URLs. Send the image itself.")
    encoded = text.partition(",")[2] if text.startswith("data:") else text
    try:
        return base64.urlsafe_b64decode(encoded + "==")  # either alphabet, wrapped or unpadded
    except ValueError as error:
        raise ServiceError("invalid_image", "The image is not valid base64.") from error


async def decode_each(
    uploads: Sequence[Upload], recipe: jobs.Preprocessing
) -> list[jobs.Image | ServiceError]:
    loop = asyncio.get_running_loop()
    with metrics.STAGE_SECONDS.labels("decode").time():
        return await asyncio.gather(
            *(loop.run_in_executor(_decoders, upload.decode, recipe) for upload in uploads)
        )


async def decode_all(
    uploads: Sequence[Upload], recipe: jobs.Preprocessing
) -> tuple[dict[int, jobs.Image], list[ImageFailure]]:
    """The good images by their index, and a result for each bad one."""
    decoded = await decode_each(uploads, recipe)
    good = {index: item for index, item in enumerate(decoded) if isinstance(item, jobs.Image)}
    return good, [
        ImageFailure(index=index, filename=uploads[index].filename, error=problem(item))
        for index, item in enumerate(decoded)
        if isinstance(item, ServiceError)
    ]


def is_multipart(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


class _InMemoryParser(MultiPartParser):
    spool_max_size = limits.REQUEST_BYTES  # pixels never reach a disk


async def read_form(request: Request) -> tuple[list[Upload], FormData]:
    """The files of the `images` field, and all other fields."""
    parser = _InMemoryParser(request.headers, request.stream(), max_files=limits.IMAGES_PER_REQUEST)
    try:
        with metrics.STAGE_SECONDS.labels("read").time():
            form = await parser.parse()
    except MultiPartException as error:
        too_many = error.message.startswith("Too many files")
        raise ServiceError(
            "request_too_large" if too_many else "malformed_request", error.message
        ) from error
    try:
        files = [file for file in form.getlist("images") if isinstance(file, UploadFile)]
        if not files or len(files) < len(form.getlist("images")):
            message = (
                "images: send each as a file in a field named 'images' (curl: -F images=@a.jpg)"
            )
            raise ServiceError("invalid_request", message)
        uploads = [Upload(await file.read(), file.filename) for file in files]
    finally:
        await form.close()
    return uploads, FormData([item for item in form.multi_items() if item[0] != "images"])


async def read_json(request: Request, model: type[Model]) -> Model:
    with metrics.STAGE_SECONDS.labels("read").time():
        if len(body := await request.body()) < SMALL_BODY:
            return parse(model, body)
        return await run_in_threadpool(parse, model, body)


def documented_json(json: type[BaseModel]) -> dict[str, Any]:
    """OpenAPI for a route that reads its own body."""
    schema = {"$ref": f"#/components/schemas/{json.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def documented_body(json: type[BaseModel], form: type[BaseModel]) -> dict[str, Any]:
    """The same, for a route that also takes a form with files."""
    fields = form.model_json_schema()
    files = {"type": "array", "items": {"type": "string", "format": "binary"}}
    fields["properties"]["images"] = files
    fields["required"].append("images")
    del fields["title"]  # generators would add it to the name of their class
    body = documented_json(json)
    body["requestBody"]["content"]["multipart/form-data"] = {"schema": fields}
    return body
