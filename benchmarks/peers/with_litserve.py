"""LitServe with batching across requests, and decoding in threads as its docs advise."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import litserve
import torch
from model import SETTINGS, ZeroShot


class Classify(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.model, self.pool = ZeroShot(), ThreadPoolExecutor(torch.get_num_threads())

    def decode_request(self, request: dict) -> list[str]:
        return request["images"]

    def predict(self, requests: list[list[str]]) -> list[list[dict[str, object]]]:
        images = [[image] for request in requests for image in request]
        pixels = torch.cat(list(self.pool.map(self.model.decode, images)))
        results = iter(self.model.predict(pixels))
        return [list(itertools.islice(results, len(request))) for request in requests]

    def encode_response(self, results: list[dict[str, object]]) -> dict[str, object]:
        return {"results": results}


if __name__ == "__main__":
    api = Classify(max_batch_size=16, batch_timeout=0.01, api_path="/classify")
    server = litserve.LitServer(api, accelerator=SETTINGS["device"], devices=1, timeout=False)
    server.run(
        host="127.0.0.1", port=SETTINGS["port"], log_level="warning", generate_client_file=False
    )
