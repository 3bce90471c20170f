"""Images on disk and their embeddings, which are cached from one run to the next."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from clipshift.adapters.encoders import Backbone
from clipshift.adapters.views import Views
from clipshift.service import jobs
from clipshift.service.cli.files import read_image_file
from clipshift.service.errors import ServiceError
from clipshift.service.images import decoding
from clipshift.service.worker import tensors
from clipshift.service.worker.task import describe_model
from clipshift.service.worker.views import encode_views, in_groups

GROUP = 32


class _Cache:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._db = sqlite3.connect(folder / "embeddings.sqlite", timeout=60)
        self._db.executescript("""
            PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
            CREATE TABLE IF NOT EXISTS embeddings (kind, image, value, PRIMARY KEY (kind, image));
        """)

    def get(self, kind: str, image_ids: Sequence[str]) -> dict[str, bytes]:
        sql = """SELECT image, value FROM embeddings
            WHERE kind = ? AND image IN (SELECT value FROM json_each(?))"""
        return dict(self._db.execute(sql, [kind, json.dumps(image_ids)]))

    def put(self, kind: str, values: dict[str, bytes]) -> dict[str, bytes]:
        with self._db:
            rows = [(kind, *item) for item in values.items()]
            self._db.executemany("REPLACE INTO embeddings VALUES (?, ?, ?)", rows)
        return values


class Library:
    def __init__(self, backbone: Backbone, cache_dir: Path) -> None:
        self._backbone, self._cache = backbone, _Cache(cache_dir)
        self._recipe = describe_model(backbone).preprocessing
        self._kind = f"{decoding.RECIPE}/{backbone.fingerprint}"
        self._paths: dict[str, Path] = {}
        self._pool = ThreadPoolExecutor(torch.get_num_threads())

    def load(
        self, paths: Sequence[Path], advance: Callable[[int], None] = lambda _: None
    ) -> Iterator[jobs.Image | ServiceError]:
        """Each file as an encoded image, or why it is none."""
        for start in range(0, len(paths), GROUP):
            group = paths[start : start + GROUP]
            found = list(self._pool.map(self._identify, group))
            image_ids = [item for item in found if isinstance(item, str)]
            embeddings = self._cache.get(self._kind, image_ids)
            pixels, errors = self._decode([i for i in image_ids if i not in embeddings])
            if pixels:
                size = self._backbone.image.size
                rows = self._backbone.image(
                    tensors.from_bytes(pixels.values(), torch.uint8, *size, 3)
                )
                encoded = (tensors.to_bytes(row, torch.float32) for row in rows)
                embeddings |= self._cache.put(self._kind, dict(zip(pixels, encoded, strict=True)))
            for item in found:
                if isinstance(item, ServiceError):
                    yield item
                else:
                    yield errors.get(item) or jobs.Image(item, embedding=embeddings[item])
            advance(len(group))

    def views(
        self, _: str, size: tuple[int, int], views: Views, image_ids: Sequence[str]
    ) -> Iterator[tuple[str, bytes]]:
        """A ViewSource whose pixels are the files."""
        kind = f"{self._kind}/{views.backbone.fingerprint}/{views.name}"
        cached = self._cache.get(kind, image_ids)
        yield from cached.items()
        for group in in_groups(
            views, [i for i in image_ids if i not in cached and i in self._paths]
        ):
            encoded = encode_views(views, self._decode(group)[0], size)
            yield from (self._cache.put(kind, encoded) if views.stored else encoded).items()

    def _identify(self, path: Path) -> str | ServiceError:
        try:
            image_id = decoding.identify(read_image_file(path))
        except ServiceError as error:
            return error
        self._paths[image_id] = path
        return image_id

    def _decode(self, image_ids: Sequence[str]) -> tuple[dict[str, bytes], dict[str, ServiceError]]:
        pixels, errors = {}, {}

        def decode(image_id: str) -> None:
            try:
                data = read_image_file(self._paths[image_id])
                pixels[image_id] = decoding.decode(data, self._recipe).pixels
            except ServiceError as error:
                errors[image_id] = error

        list(self._pool.map(decode, image_ids))
        return {i: pixels[i] for i in image_ids if i in pixels}, errors
