"""From a version's scores to the answers in a reply."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from clipshift.adapters.core.cascade import Routing
from clipshift.adapters.core.features import MODEL, Features, Images
from clipshift.adapters.core.scoring import Scores
from clipshift.adapters.core.version import BLOCK, Version
from clipshift.adapters.vocabulary import Vocabulary
from clipshift.service.results import Answer, Candidate, Explanation, Neighbour

NEIGHBOURS_SHOWN = 5


def answer(
    version: Version,
    features: Features,
    top_k: int,
    explain: bool = False,
    among: Sequence[str] | None = None,
    routing: Routing | None = None,
) -> list[Answer]:
    """With `among`, the scores are as if those were the only classes.

    With a `routing`, only the deferred images' `features` are read.
    """
    if routing is None:
        return _by_model(version, features, top_k, explain, among)
    answers = _by_companion(version, routing, top_k, explain, among)
    if rows := routing.deferred.nonzero()[:, 0].tolist():
        deferred = {name: values[rows] for name, values in features.items()}
        for row, said in zip(
            rows, _by_model(version, deferred, top_k, explain, among), strict=True
        ):
            answers[row] = said
    return answers


def answer_held(version: Version, images: Images, top_k: int) -> Iterator[Answer]:
    """What their senders would be told now, and zero-shot's answer whoever would tell them."""
    for start in range(0, len(images), BLOCK):
        block = images[start : start + BLOCK]
        features = block.inputs(version.method.features)
        answers = answer(version, features, top_k, routing=version.route(block.ids, features))
        if version.cascade:
            for said, plain in zip(answers, _zero_shot(version, features), strict=True):
                said["zero_shot"] = plain
        yield from answers


def _by_model(
    version: Version, features: Features, top_k: int, explain: bool, among: Sequence[str] | None
) -> list[Answer]:
    vocabulary, images = version.vocabulary, features[MODEL]
    scores, top_k = _narrowed(version.score(features), vocabulary.ids, top_k, among)
    answers = _ranked(scores, vocabulary, top_k)
    cosines = _rounded((images * vocabulary.zero_shot[scores.logits.argmax(1)]).sum(1))
    for result, plain, cosine in zip(answers, _zero_shot(version, features), cosines, strict=True):
        result["zero_shot"], result["cosine"] = plain, cosine
    if scores.fit is not None:
        for result, fit in zip(answers, _rounded(scores.fit), strict=True):
            result["fit"] = fit
    if scores.rejected is not None:
        for row in scores.rejected.nonzero()[:, 0].tolist():
            answers[row]["label"] = None
    if explain:
        for result, explanation in zip(answers, _explain(version, images, scores), strict=True):
            result["explain"] = explanation
    if version.method.cascades:
        for result in answers:
            result["answered_by"] = "model"
    return answers


def _by_companion(
    version: Version, routing: Routing, top_k: int, explain: bool, among: Sequence[str] | None
) -> list[Answer]:
    scores, top_k = _narrowed(routing.scores, version.vocabulary.ids, top_k, among)
    answers = _ranked(scores, version.vocabulary, top_k)
    for result in answers:
        result["fit"], result["answered_by"] = None, "companion"
        if explain:
            result["explain"] = None
    return answers


def _narrowed(
    scores: Scores, class_ids: Sequence[str], top_k: int, among: Sequence[str] | None
) -> tuple[Scores, int]:
    if not (asked := set(among or ()).intersection(class_ids)):
        return scores, top_k
    others = torch.tensor([i not in asked for i in class_ids], device=scores.logits.device)
    logits = scores.logits.masked_fill(others, -torch.inf)
    return scores._replace(logits=logits), min(top_k, len(asked))


def _ranked(scores: Scores, vocabulary: Vocabulary, top_k: int) -> list[Answer]:
    """The fields that logits alone give."""
    answers = [
        Answer(label=top[0]["label"], score=top[0]["score"], top=top, zero_shot=None, cosine=None)
        for top in _best(scores, vocabulary.ids, top_k)
    ]
    if vocabulary.pairs:
        states, objects = (_parts(scores.logits, n) for n in zip(*vocabulary.pairs, strict=True))
        for result, state, thing in zip(answers, states, objects, strict=True):
            result["state"], result["object"] = state, thing
    return answers


def _zero_shot(version: Version, features: Features) -> list[Candidate]:
    if len(version.vocabulary.ids) == 1:
        scores = Version.first(version.method).score(features)
    else:
        scores = Scores(version.vocabulary.logits(features[MODEL]))
    return [best for (best,) in _best(scores, version.vocabulary.ids, 1)]


def _rounded(values: Tensor) -> list[float]:
    return values.double().round(decimals=6).tolist()


def _best(scores: Scores, labels: Sequence[str], k: int) -> list[list[Candidate]]:
    classes = scores.logits.topk(min(k, len(labels))).indices
    probabilities = scores.probabilities.gather(1, classes).double().round(decimals=6)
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
    prompt = (
        scores if scores.prompt_logits is None else scores._replace(logits=scores.prompt_logits)
    )
    best = scores.logits.argmax(1, keepdim=True)
    with_memory, without = (x.probabilities.gather(1, best)[:, 0] for x in (scores, prompt))
    nearest = best[:, :0] if scores.neighbours is None else scores.neighbours[:, :NEIGHBOURS_SHOWN]
    similarities = torch.einsum(
        "bd,bkd->bk", images, version.images.features[MODEL][nearest].float()
    )
    return [
        Explanation(
            prompt=favourite,
            prompt_score=prompt_score,
            memory_correction=correction,
            neighbours=[
                Neighbour(image_id=version.state.image_ids[row], similarity=similarity)
                for row, similarity in zip(rows, nearness, strict=True)
            ],
        )
        for (favourite,), prompt_score, correction, rows, nearness in zip(
            _best(prompt, version.vocabulary.ids, 1),
            _rounded(without),
            _rounded(with_memory - without),
            nearest.tolist(),
            similarities.double().round(decimals=6).tolist(),
            strict=True,
        )
    ]
