"""What the user's own model, at full precision, makes of 8-bit images. No attack's word is taken for a break."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_adv.audit.schema import Answer
from lit_adv.engine.job import Job
from lit_adv.engine.judged import margin
from lit_adv.models.classifier import Classifier

#: A random model is right on an image if it gives the label in most of so many draws.
VOTES = 51


@dataclass
class Ruling:
    right: Tensor
    #: 0 or 1, unless the model is random.
    share_right: Tensor
    #: Grows as the image comes nearer to a break. It is continuous only for a model with scores.
    nearness: Tensor
    answers: list[Answer]
    #: Forward passes for each image.
    passes: Tensor


def judge(model: Classifier, is_random: bool, job: Job, images: Tensor) -> Ruling:
    """A random model meets the same draws as on the clean image. If it errs, fresh draws must say so again."""
    if not is_random:
        return _ruling(job, model.outputs(images)[None])
    ruling = _vote(model, job, images, "first")
    if (doubted := ~ruling.right & (images != job.images).flatten(1).any(1)).any():
        ruling.right[doubted] = _vote(model, job.part(doubted), images[doubted], "second").right
        ruling.passes[doubted] *= 2
    return ruling


def _vote(model: Classifier, job: Job, images: Tensor, name: str) -> Ruling:
    draws = job.draws.at("vote").at(name)
    return _ruling(job, torch.stack([model.outputs(images, draws.at(vote)) for vote in range(VOTES)]))


def _ruling(job: Job, outputs: Tensor) -> Ruling:
    has_scores = outputs.ndim == 3
    classes = outputs.argmax(2) if has_scores else outputs
    share_right = (classes == job.labels).float().mean(0)
    right = share_right > 0.5
    # Where the label has no majority, the answer is the most frequent other class.
    counts = (classes[:, None] == classes).sum(0) * (right | (classes != job.labels))
    answers = classes.gather(0, counts.argmax(0, keepdim=True))[0]
    confidences: list[float | None] = [None] * len(answers)
    if len(outputs) > 1:
        confidences = (counts.amax(0) / len(outputs)).tolist()
    elif has_scores:
        confidences = outputs[0].softmax(1).gather(1, answers[:, None])[:, 0].tolist()
    nearness = torch.stack([margin(each, job) for each in outputs]).mean(0) if has_scores else -share_right
    return Ruling(
        right,
        share_right,
        nearness.to(job.images),
        [
            Answer(index=index, confidence=confidence and round(confidence, 4))
            for index, confidence in zip(answers.tolist(), confidences, strict=True)
        ],
        torch.full_like(answers, len(outputs)),
    )
