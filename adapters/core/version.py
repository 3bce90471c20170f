"""A method's state, made ready to answer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from clipshift.adapters.core.anything import YesOrNo
from clipshift.adapters.core.buffer import no_images
from clipshift.adapters.core.cascade import CASCADE, Cascade, Routing
from clipshift.adapters.core.features import COMPANION, MODEL, Features, Images
from clipshift.adapters.core.labels import BACKGROUND
from clipshift.adapters.core.method import Method, State
from clipshift.adapters.core.scoring import Obeying, Scorer, Scores
from clipshift.adapters.pausing import Pause, never_pause
from clipshift.adapters.vocabulary import Vocabulary

BLOCK = 256  # images scored between two pauses


@dataclass(frozen=True, eq=False)
class Version:
    method: Method
    number: int
    state: State
    images: Images  # those that the state refers to, beginning with its `image_ids`
    scorer: Scorer

    @classmethod
    def of(cls, method: Method, number: int, state: State, held: Images) -> Version:
        """`held` must include all the images that the state refers to."""
        vocabulary, images = method.vocabulary, held.only(referred_to(state))
        scorer = method.scorer(state, images[: len(state.image_ids)].inputs(method.features))
        if len(vocabulary.ids) == 1:
            threshold = getattr(method.options, "none_threshold", None)
            scorer = YesOrNo(scorer, vocabulary, 0.5 if threshold is None else threshold)
        if obeyed := _targets(state, vocabulary):
            labelled = images.only(obeyed).features[MODEL].float()
            scorer = Obeying(scorer, labelled, images.stamps.new_tensor(list(obeyed.values())))
        return cls(method, number, state, images, scorer)

    @classmethod
    def first(cls, method: Method, number: int = 0) -> Version:
        return cls.of(method, number, method.start(), no_images(method.vocabulary.backbone))

    @property
    def vocabulary(self) -> Vocabulary:
        return self.method.vocabulary

    @cached_property
    def cascade(self) -> Cascade | None:
        """None while the full model answers every image."""
        tensors = {name: t for name, t in self.state.tensors.items() if name.startswith(CASCADE)}
        if not (tensors and self.method.cascades):
            return None
        obeyed = _targets(self.state, self.vocabulary)
        looks = self.images.only(obeyed).inputs(self.method.features)[COMPANION]
        targets = self.images.stamps.new_tensor(list(obeyed.values()))
        return Cascade(tensors, list(obeyed), looks, targets)

    @property
    def nbytes(self) -> int:
        tensors = [*self.state.tensors.values(), *self.scorer.buffers(), self.vocabulary.zero_shot]
        tensors += self.cascade.buffers() if self.cascade else ()
        per_class = 4096  # the spec and the prompts' layout
        held = self.images.nbytes + per_class * len(self.vocabulary.ids)
        return held + sum({tensor.data_ptr(): tensor.nbytes for tensor in tensors}.values())

    @torch.no_grad()
    def score(self, features: Features) -> Scores:
        return self.scorer(features)

    def route(
        self, image_ids: Sequence[str], features: Features, among: Collection[str] = ()
    ) -> Routing | None:
        """It needs only the companion's `features`. None if there is no cascade to ask."""
        if self.cascade is None:
            return None
        asked = [i for i, class_id in enumerate(self.vocabulary.ids) if class_id in among]
        return self.cascade.route(image_ids, features[COMPANION], asked)

    def score_as_answered(self, image_ids: Sequence[str], features: Features) -> Scores:
        """The logits and verdicts that the images' senders would get, from whichever encoder."""
        scores = self.score(features)
        if (routing := self.route(image_ids, features)) is None:
            return scores
        logits = torch.where(routing.alone[:, None], routing.scores.logits, scores.logits)
        return Scores(logits, rejected=(scores.verdicts == BACKGROUND) & routing.deferred)

    def score_held(
        self, images: Images, pause: Pause = never_pause, *, as_answered: bool = False
    ) -> Scores:
        """For one image or more."""
        blocks = []
        for start in range(0, len(images), BLOCK):
            block = images[start : start + BLOCK]
            features = block.inputs(self.method.features)
            blocks.append(
                self.score_as_answered(block.ids, features) if as_answered else self.score(features)
            )
            pause()
        fields = zip(*blocks, strict=True)
        return Scores._make(None if parts[0] is None else torch.cat(parts) for parts in fields)

    def likeliest_classes(self, images: Images, pause: Pause = never_pause) -> Tensor:
        """[N] by the class embeddings alone, which is cheap enough for a whole buffer."""
        guesses = []
        for block in images.features[MODEL].split(4 * BLOCK):
            guesses.append((block.float() @ self.state.tensors["classes"].T).argmax(1))
            pause()
        return torch.cat(guesses)

    def followed_by(self, state: State, held: Images) -> Version:
        return Version.of(self.method, self.number + 1, state, held)

    def practised(self, pause: Pause = never_pause) -> Version:
        """It answers just the same, and so keeps its number."""
        memory = self.images[: len(self.state.image_ids)].inputs(self.method.features)
        return replace(self, state=self.method.practise(self.state, memory, pause))

    def carried_to(self, method: Method, moves: Mapping[str, str]) -> Version:
        """Under other classes or options. `moves` maps old class ids to their new ones."""
        old = self.vocabulary
        if old.templates[0] == method.vocabulary.templates[0]:
            renamed = replace(old, ids=[moves.get(class_id, class_id) for class_id in old.ids])
            state = method.carry_over(self.state, renamed)
        else:  # prompts grow from the first template
            state = method.start()
        obeyed = {i: label and moves.get(label, label) for i, label in self.state.obeyed.items()}
        if method.options != self.method.options:  # the small head learned the old answers
            state = state.without_cascade()
        return Version.of(method, self.number + 1, replace(state, obeyed=obeyed), self.images)


def _targets(state: State, vocabulary: Vocabulary) -> dict[str, int]:
    """The class index, or BACKGROUND, of each obeyed image whose class is still there."""
    index = {None: BACKGROUND} | {class_id: i for i, class_id in enumerate(vocabulary.ids)}
    return {i: index[label] for i, label in state.obeyed.items() if label in index}


def referred_to(state: State) -> list[str]:
    return list(dict.fromkeys([*state.image_ids, *state.obeyed]))
