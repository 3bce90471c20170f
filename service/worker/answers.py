"""From a version's scores to the answers in a reply."""

from collections.abc import Sequence

import torch
from torch import Tensor

from adapters.method import Scores
from service.results import Answer, Candidate, Explanation, Neighbour
from service.worker.task import Version

NEIGHBOURS_SHOWN = 5


def answer(version: Version, images: Tensor, top_k: int, explain: bool) -> list[Answer]:
    vocabulary, scores = version.task.vocabulary, version.classify(images)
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
