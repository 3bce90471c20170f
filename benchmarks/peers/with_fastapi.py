"""The peer that most teams write first: one FastAPI handler."""

import threading

import uvicorn
from fastapi import Body, FastAPI
from model import SETTINGS, ZeroShot

app, model, device = FastAPI(), ZeroShot(), threading.Lock()


@app.get("/health")
def health() -> str:
    return "ok"


@app.post("/classify")
def classify(images: list[str] = Body(embed=True)) -> dict[str, object]:  # noqa: B008
    pixels = model.decode(images)
    with device:  # passes that overlap only fight over the cores
        return {"results": model.predict(pixels)}


if __name__ == "__main__":
    uvicorn.run(app, port=SETTINGS["port"], log_level="warning")
