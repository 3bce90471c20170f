"""The classes as the refiner reads them: names, descriptions and the teachers' corrections."""

import torch
import torch.nn.functional as F
from torch import Tensor

from clipshift.adapters.pausing import Pause
from clipshift.adapters.vocabulary import Vocabulary

TEACHER_SHARE = 0.75  # of the way from the model's logits to the teachers'
TEACHER_RIDGE = 0.05


def described(vocabulary: Vocabulary, pause: Pause) -> Tensor:
    """Unit class embeddings [C, d], each half-way between its name and its descriptions."""
    classes = vocabulary.zero_shot.clone()
    if sentences := [text for texts in vocabulary.descriptions for text in texts]:
        counts = [len(texts) for texts in vocabulary.descriptions]
        for row, own in enumerate(vocabulary.backbone.text.embed(sentences, pause).split(counts)):
            classes[row] = F.normalize(classes[row] + F.normalize(own.sum(0), dim=0), dim=0)
    return classes


def corrected(text: Tensor, images: Tensor, probabilities: Tensor) -> Tensor:
    """`text` [C, d], moved towards the teachers' `probabilities` [n, C] for `images` [n, d].

    As a change to the text, their opinion also reaches the images that they never saw.
    """
    own = (images @ text.T).softmax(1)
    wanted = TEACHER_SHARE * ((probabilities + 1e-4) / (own + 1e-4)).log()
    ridge = TEACHER_RIDGE * torch.eye(images.shape[1], device=images.device)
    return text + torch.linalg.solve(images.T @ images + ridge, images.T @ wanted).T
