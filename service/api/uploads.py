"""Images from a request's body, as multipart files, as base64 in JSON, or bare."""

import asyncio
import base64
import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from fastapi import Request
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from clipshift.adapters.cores import usable_cores
from clipshift.service import jobs, limits
from clipshift.service.api import metrics
from clipshift.service.api.failures import problem
from clipshift.service.api.schema import ImageFailure
from clipshift.service.errors import ServiceError
from clipshift.service.images import budget, decoding
from clipshift.service.images.files import identify
from clipshift.service.spec import parse

SMALL_BODY = 128_000  # bytes of JSON that parse sooner than a thread could take them
_JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")

_THREADS = min(16, usable_cores())
# Images that wait for memory hold only their own lane's threads, and none that probes need.
_decoders = {lane: ThreadPoolExecutor(_THREADS, "decode") for lane in budget.LANES}


@dataclass(frozen=True)
class Wanted:
    """What to make of a request's files."""

    recipe: jobs.Preprocessing
    thumbnails: bool = False
    known: Callable[[str], bool] | None = None  # whether the image with this id needs no decoding


@dataclass(frozen=True)
class Upload:
    content: bytes | str  # text is base64 or a data URI
    filename: str | None = None

    async def decode(self, wanted: Wanted) -> jobs.Image | ServiceError:
        try:
            started = _decoders[budget.LANES[0]].submit(self._start, wanted)
            outcome = await asyncio.wrap_future(started)
            image = await asyncio.wrap_future(outcome) if isinstance(outcome, Future) else outcome
        except ServiceError as error:
            return error
        if name := (self.filename or "")[-limits.NAME_CHARACTERS :]:
            image.filename = name.encode(errors="replace").decode()
        return image

    def _start(self, wanted: Wanted) -> jobs.Image | Future[jobs.Image]:
        """Decodes a small image at once, and hands a larger one on."""
        data = _from_base64(self.content) if isinstance(self.content, str) else self.content
        if wanted.known and wanted.known(image_id := identify(data)):
            return jobs.Image(image_id)
        if (lane := decoding.lane_of(data)) is budget.LANES[0]:
            return decoding.decode(data, wanted.recipe, wanted.thumbnails)
        return _decoders[lane].submit(decoding.decode, data, wanted.recipe, wanted.thumbnails)


def _from_base64(text: str) -> bytes:
    if text.startswith(("http://", "https://")):
        raise ServiceError("invalid_image", "The service fetches no URLs. Send the image itself.")
    encoded = text.partition(",")[2] if text.startswith("data:") else text
    try:
        return base64.urlsafe_b64decode(encoded + "==")  # either alphabet, wrapped or unpadded
    except ValueError as error:
        raise ServiceError("invalid_image", "The image is not valid base64.") from error


async def decode_each(uploads: Sequence[Upload], wanted: Wanted) -> list[jobs.Image | ServiceError]:
    # A request queues only enough to fill the threads, so that others get in between its images.
    queued = asyncio.Semaphore(2 * _THREADS)

    async def decode(upload: Upload) -> jobs.Image | ServiceError:
        async with queued:
            return await upload.decode(wanted)

    with metrics.STAGE_SECONDS.labels("decode").time():
        return await asyncio.gather(*map(decode, uploads))


async def decode_all(
    uploads: Sequence[Upload], wanted: Wanted
) -> tuple[dict[int, jobs.Image], list[ImageFailure]]:
    """The good images by their index, and a result for each bad one."""
    decoded = await decode_each(uploads, wanted)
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


def _may_be_blank(form: type[BaseModel]) -> list[str]:
    """The optional fields without a value of their own, which a browser sends empty."""
    return [name for name, field in form.model_fields.items() if field.default is None]


async def read_form(request: Request, model: type[BaseModel]) -> tuple[list[Upload], FormData]:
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
    unset = [(name, "") for name in _may_be_blank(model)]
    fields = [item for item in form.multi_items() if item not in unset]
    return uploads, FormData([item for item in fields if item[0] != "images"])


async def read_bare_image(request: Request) -> Upload | None:
    """A body that is one image. Its content type says little, since curl calls any body a form."""
    if "task" not in request.query_params:
        return None
    with metrics.STAGE_SECONDS.labels("read").time():
        body = await request.body()
    return None if _JSON_OBJECT.match(body) else Upload(body)


async def read_json[Model: BaseModel](request: Request, model: type[Model]) -> Model:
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
    for name in _may_be_blank(form):
        fields["properties"][name]["example"] = ""  # or Swagger UI would fill in random text
    fields["properties"]["images"] = files
    fields["required"].append("images")
    del fields["title"]  # generators would add it to the name of their class
    body = documented_json(json)
    # Or a list would be sent as one value, with commas.
    lists = [name for name, about in fields["properties"].items() if about.get("type") == "array"]
    encoding = {name: {"explode": True} for name in lists if name != "images"}
    body["requestBody"]["content"]["multipart/form-data"] = {"schema": fields, "encoding": encoding}
    return body


def with_bare_image(documented: dict[str, Any], options: type[BaseModel]) -> dict[str, Any]:
    """Adds a body that is one image, whose `options` are in the query."""
    bare = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    body = documented["requestBody"]
    # Without their defaults, which generated clients would send beside a JSON body.
    query = [
        {"name": name, "in": "query", "schema": {k: v for k, v in about.items() if k != "default"}}
        for name, about in options.model_json_schema()["properties"].items()
    ]
    return {"requestBody": body | {"content": body["content"] | bare}, "parameters": query}
