"""From a version's scores to the answers in a reply."""

from collections.abc import Sequence

import torch
from torch import Tensor

from clipshift.adapters.core.features import MODEL, Features
from clipshift.adapters.core.scoring import Scores
from clipshift.adapters.core.version import Version
from clipshift.service.results import Answer, Candidate, Explanation, Neighbour

NEIGHBOURS_SHOWN = 5


def answer(
    version: Version,
    features: Features,
    top_k: int,
    explain: bool = False,
    among: Sequence[str] | None = None,
) -> list[Answer]:
    """With `among`, the scores are as if those were the only classes."""
    vocabulary, scores, images = version.vocabulary, version.score(features), features[MODEL]
    if asked := set(among or ()).intersection(vocabulary.ids):
        others = torch.tensor([i not in asked for i in vocabulary.ids], device=images.device)
        scores = scores._replace(logits=scores.logits.masked_fill(others, -torch.inf))
        top_k = min(top_k, len(asked))
    tops = _best(scores, vocabulary.ids, top_k)
    zero_shot = _best(_zero_shot(version, features), vocabulary.ids, 1)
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


def _zero_shot(version: Version, features: Features) -> Scores:
    if len(version.vocabulary.ids) == 1:
        return Version.first(version.method).score(features)
    return Scores(version.vocabulary.logits(features[MODEL]))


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
