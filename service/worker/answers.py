"""From a version's scores to the answers in a reply."""

from collections.abc import Sequence

import torch
from torch import Tensor

from clipshift.adapters.core.method import Scores
from clipshift.service.jobs import Image
from clipshift.service.results import Answer, Candidate, Explanation, Neighbour
from clipshift.service.worker import tensors
from clipshift.service.worker.task import Version
from clipshift.service.worker.views import encode_views

NEIGHBOURS_SHOWN = 5


def with_views(version: Version, sent: Sequence[Image], embeddings: Tensor) -> Tensor:
    """What the version's classifier takes: `embeddings` [B, d], or [B, 1 + count, d] with views."""
    if not (views := version.task.method.answer_views):
        return embeddings
    size, width = views.backbone.image.size, views.backbone.width
    encoded = encode_views(views, {image.id: image.pixels for image in sent if image.pixels}, size)
    inputs = embeddings[:, None].repeat(1, 1 + views.count, 1)
    for row, image in zip(inputs, sent, strict=True):
        if image.pixels:
            row[1:] = tensors.from_bytes([encoded[image.id]], torch.float16, width)
        elif len(known := tensors.from_bytes([image.embedding], torch.float32, width)) == len(row):
            row[:] = known  # it has been answered before, and has come back with its views
    return inputs


def answer(version: Version, inputs: Tensor, top_k: int, explain: bool) -> list[Answer]:
    vocabulary, scores = version.task.vocabulary, version.classify(inputs)
    images = inputs if inputs.ndim == 2 else inputs[:, 0]
    tops = _best(scores.logits, vocabulary.ids, top_k)
    zero_shot = _best(vocabulary.logits(images), vocabulary.ids, 1)
    best = scores.logits.argmax(1)
    cosines = _rounded((images * vocabulary.zero_shot[best]).sum(1))
    answers = [
        Answer(
            label=top[0]["label"], score=top[0]["score"], top=top, zero_shot=plain, cosine=cosine
        )
        for top, (plain,), cosine in zip(tops, zero_shot, cosines, strict=True)
    ]
    if vocabulary.pairs:
        states, objects = (_parts(scores.logits, n) for n in zip(*vocabulary.pairs, strict=True))
        for result, state, thing in zip(answers, states, objects, strict=True):
            result["state"], result["object"] = state, thing
    if scores.fit is not None:
        for result, fit in zip(answers, _rounded(scores.fit), strict=True):
            result["fit"] = fit
    if scores.rejected is not None:
        for row in scores.rejected.nonzero()[:, 0].tolist():
            answers[row]["label"] = None
    if explain:
        for result, explanation in zip(answers, _explain(version, images, scores), strict=True):
            result["explain"] = explanation
    return answers


def _rounded(values: Tensor) -> list[float]:
    return values.double().round(decimals=6).tolist()


def _best(logits: Tensor, labels: Sequence[str], k: int) -> list[list[Candidate]]:
    classes = logits.topk(min(k, len(labels))).indices
    probabilities = logits.softmax(1).gather(1, classes).double().round(decimals=6)
    return [
        [Candidate(label=labels[index], score=score) for index, score in zip(*row, strict=True)]
        for row in zip(classes.tolist(), probabilities.tolist(), strict=True)
    ]


def _parts(logits: Tensor, names: Sequence[str]) -> list[Candidate]:
    """The best class's state, or object, scored by all the classes that share it."""
    numbers = {name: number for number, name in enumerate(names)}
    parts, best = torch.tensor([numbers[n] for n in names], device=logits.device), logits.argmax(1)
    scores = _rounded((logits.softmax(1) * (parts == parts[best, None])).sum(1).clamp_max(1))
    return [Candidate(label=names[c], score=s) for c, s in zip(best.tolist(), scores, strict=True)]


def _explain(version: Version, images: Tensor, scores: Scores) -> list[Explanation]:
    prompt = scores.logits if scores.prompt_logits is None else scores.prompt_logits
    best = scores.logits.argmax(1, keepdim=True)
    with_memory, without = (x.softmax(1).gather(1, best)[:, 0] for x in (scores.logits, prompt))
    nearest = best[:, :0] if scores.neighbours is None else scores.neighbours[:, :NEIGHBOURS_SHOWN]
    similarities = torch.einsum("bd,bkd->bk", images, version.memory[nearest])
    return [
        Explanation(
            prompt=favourite,
            prompt_score=prompt_score,
            memory_correction=correction,
            neighbours=[
                Neighbour(image_id=version.state.image_ids[row], similarity=similarity)
                for row, similarity in zip(rows, _rounded(nearness), strict=True)
            ],
        )
        for (favourite,), prompt_score, correction, rows, nearness in zip(
            _best(prompt, version.task.vocabulary.ids, 1),
            _rounded(without),
            _rounded(with_memory - without),
            nearest.tolist(),
            similarities,
            strict=True,
        )
    ]
