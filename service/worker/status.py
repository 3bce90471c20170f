"""What a task says about its learning, and what it advises."""

from typing import cast

from msgspec import json

from clipshift.adapters.core.deferral import WARM_UP
from clipshift.adapters.core.review import Objection, Review
from clipshift.adapters.core.version import Version
from clipshift.adapters.wording import advice_on_names
from clipshift.service.results import Advice, BufferStatus, CascadeStatus, Holdout, Status, Withheld
from clipshift.service.store import Document
from clipshift.service.worker.next_step import next_step


def describe(version: Version, review: Review, withheld: Objection | None) -> dict[str, bytes]:
    """As documents to store."""
    return {
        Document.STATUS: json.encode(_status(version, review, withheld)),
        Document.ADVICE: json.encode(_advice(version, review)),
    }


def waits_for_examples(version: Version) -> bool:
    return version.method.needs_examples and not version.state.steps


def _status(version: Version, review: Review, withheld: Objection | None) -> Status:
    status = Status(
        buffer=BufferStatus(
            size=sum(review.per_class),
            capacity=version.method.buffer_size,
            per_class=dict(zip(version.vocabulary.ids, review.per_class, strict=True)),
        ),
        examples=review.examples,
        agreement=review.agreement,
        holdout=review.holdout and cast(Holdout, review.holdout._asdict()),
        withheld=withheld and cast(Withheld, withheld._asdict()),
        waiting_for="examples" if waits_for_examples(version) and not review.examples else None,
    )
    if version.method.cascades:  # the record has the share deferred, which moves between updates
        agreement = round(version.cascade.agreement, 4) if version.cascade else None
        status["cascade"] = CascadeStatus(deferred=None, agreement=agreement)
    return cast(Status, status | version.method.report(version.state))


def _advice(version: Version, review: Review) -> list[Advice]:
    advice = advice_on_names(version.vocabulary, review.examples) | version.method.advice(
        version.state
    )
    if version.method.cascades and not version.cascade:
        advice["cascade_idle"] = (
            f"The full model answers every image until the task holds {WARM_UP} different ones, "
            "and the companion can foretell its answers."
        )
    if count := review.set_aside:
        advice["labels_set_aside"] = (
            f"{count:,} {'label belongs' if count == 1 else 'labels belong'} to a class that the "
            "task no longer has, and so neither teach nor count in its accuracy. If the class was "
            "renamed, merge its old id into the new one."
        )
    advice |= next_step(version, review)
    return [Advice(code=code, message=message) for code, message in advice.items()]
