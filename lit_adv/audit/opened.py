"""A masked model as the attack sees it: the same values, with the logits and the gradient that it hides."""

import torch
from kornia.enhance import jpeg_codec_differentiable
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional as F

from lit_adv.audit.schema import Kernel, Means, Opening
from lit_adv.audit.through import Through
from lit_adv.core.draws import Draws
from lit_adv.core.host import seeded
from lit_adv.core.per_image import total
from lit_adv.core.pixels import straight_through
from lit_adv.engine.job import Job
from lit_adv.engine.judged import margin
from lit_adv.models.classifier import Classifier
from lit_adv.models.filters import load_filter

# On this share of the sample, what is taken for the logits must give the model's own answer.
_AGREEMENT = 0.75
_RESPONSE_SIDE, _FITTED_PIXELS = 5, 50_000


class Opened:
    """A network for images in [0, 1].

    The means 'bypass' and 'jpeg' replace the gradient of everything before the first learned layer, as in BPDA
    (Athalye et al. 2018): by a fitted linear filter, or by a differentiable codec (Shin and Song 2017).
    """

    def __init__(self, model: Classifier, opening: Opening, means: Means = "through") -> None:
        self.model, self.opening, self.means = model, opening, means

    def __call__(self, images: Tensor) -> Tensor:
        wanted = images.requires_grad and torch.is_grad_enabled()
        with torch.enable_grad():
            mode, _ = self.trace(images if wanted else images.detach().requires_grad_(), wanted)
            matrices = _of_shape(mode.matrices, len(images), self.opening.width)
            logits = _two_sided(matrices[max(0, len(matrices) - 1 - self.opening.skipped)]).to(images)
        return logits if wanted else logits.detach()

    def trace(self, images: Tensor, backward: bool = True) -> tuple[Through, Tensor]:
        """One pass of images that require a gradient, and the model's own answers."""

        def enter(entry: Tensor) -> Tensor:
            kernel, source = self.opening.response if self.means == "bypass" else self.opening.mix, images
            if self.means == "jpeg" and backward:
                quality = images.new_tensor([self.opening.jpeg_quality])
                source = jpeg_codec_differentiable(images.expand(-1, 3, -1, -1), quality)[:, : images.shape[1]]
            is_whole = self.means == "through" and entry.requires_grad
            if is_whole or kernel is None or (seen := _as_seen(source, entry)) is None:
                return entry
            path = F.conv2d(seen, images.new_tensor(kernel), padding="same")
            return straight_through(entry, path.reshape(entry.shape).to(entry))

        def keep(saved: Tensor) -> Tensor | None:
            # Code that never expected a backward pass may overwrite what that pass needs.
            return None if not backward else saved.detach().clone() if saved.requires_grad else saved

        plain, mode = self.model.traits(images).plain, Through(enter)
        with saved_tensors_hooks(keep, lambda saved: saved), torch.jit.optimized_execution(False):
            inputs = self.model.inputs(images, fresh_draws(self.model, images)).clone()
            outputs = plain.run(inputs, inside=mode)[0]
        if self.means != "jpeg":  # whose own rounding must keep the gradient that it has
            mode.pass_scripted(outputs)
        return mode, outputs if outputs.ndim == 1 else outputs.argmax(1)

    def classifier(self) -> Classifier:
        return Classifier(self, self.model.name, offset=0, private=True)


def fresh_draws(model: Classifier, images: Tensor) -> Draws | None:
    """From torch's generator, so that whoever calls a wrapper of a random defence finds the wrapper random."""
    is_random = any(defence.is_random(images) for defence in model.defences)
    return Draws(torch.randint(2**62, images.shape[:1]).to(images.device)) if is_random else None


def find_opening(model: Classifier, images: Tensor) -> Opening | None:
    """Where the model's logits are, and how the pixels reach its first learned layer. None if it is sealed."""

    def trace(opening: Opening, shown: Tensor, backward: bool = False) -> tuple[Through, Tensor, Tensor]:
        with seeded(0, images.device), torch.enable_grad():
            return *Opened(model, opening).trace(shown := shown.detach().requires_grad_(), backward), shown

    opening = Opening()
    mode, _, traced = trace(opening, images, backward=True)
    if mode.entry is not None:
        opening.mix = _fit_kernel(images, mode.entry, 1)
        draws = Draws.for_images(images, 0).at("front")
        moved = (images + draws.within(1, *images.shape[1:]).sign() * 4 / 255).clamp(0, 1)
        if (after := trace(opening, moved)[0].entry) is not None:
            opening.response = _fit_kernel(moved - images, after - mode.entry, _RESPONSE_SIDE)
            opening.linear_front = _is_linear(traced, mode.entry, moved, after, draws)
        if opening.mix and not opening.linear_front:
            opening.jpeg_quality = _jpeg_quality(images[:1], mode.entry[:1].detach())
    opened, answers, _ = trace(opening, images)
    opening.masks = sorted(opened.masks)
    for scores in reversed(opened.matrices):
        if (
            len(scores) == len(images)
            and (_two_sided(scores).argmax(1).to(answers) == answers).float().mean() >= _AGREEMENT
        ):
            alike = _of_shape(opened.matrices, *scores.shape)
            index = next(index for index, each in enumerate(alike) if each is scores)
            # Back to before any softmax or rounding, for as long as the classes keep their order.
            while index and _keeps_order(alike[index - 1], alike[index]):
                index -= 1
            opening.width, opening.skipped = scores.shape[1], len(alike) - 1 - index
            return opening
    return None


def margin_gradient(model: Classifier, job: Job) -> Tensor | None:
    """Under fixed draws. None if it is zero for every image, or not finite."""
    images = job.images
    with model.in_use(), seeded(0, images.device), torch.enable_grad():
        plain, traced = model.traits(images).plain, images.detach().requires_grad_()
        logits = plain.run(model.inputs(traced, fresh_draws(model, images)))[0]
        found = torch.autograd.grad(margin(logits, job).sum(), traced)[0]
    return found if found.any() and found.isfinite().all() else None


def _of_shape(matrices: list[Tensor], rows: int, width: int) -> list[Tensor]:
    return list({id(each): each for each in matrices if each.shape == (rows, width)}.values())


def _two_sided(scores: Tensor) -> Tensor:
    return torch.cat([-scores, scores], 1) / 2 if scores.shape[1] == 1 else scores


def _keeps_order(before: Tensor, after: Tensor) -> bool:
    return bool((after.gather(1, before.argsort(1)).diff(dim=1) >= 0).all())


def _as_seen(images: Tensor, entry: Tensor) -> Tensor | None:
    """The images at the size of a first layer's input, if that is a picture or a flattened one."""
    if len(entry) == len(images) and entry.ndim == 4:
        same = entry.shape[2:] == images.shape[2:]
        return images if same else F.interpolate(images, entry.shape[2:], mode="bilinear", antialias=True)
    return images if len(entry) == len(images) and entry[0].numel() % images[0, 0].numel() == 0 else None


def _fit_kernel(images: Tensor, entry: Tensor, side: int) -> Kernel | None:
    """By least squares. Even with a side of 1 it covers normalisation, BGR and thermometer codes."""
    if (seen := _as_seen(images, entry)) is None:
        return None
    every = 1 + seen[:, 0].numel() // _FITTED_PIXELS
    source = torch.cat([F.unfold(each[None], side, padding=side // 2)[0, :, ::every] for each in seen], 1)
    result = entry.detach().reshape(len(seen), -1, seen[0, 0].numel())[..., ::every].transpose(0, 1).flatten(1)
    source, result = (source - source.mean(1, keepdim=True)).cpu().double(), result.cpu().double()
    return (result @ torch.linalg.pinv(source, rtol=1e-4)).view(len(result), -1, side, side).tolist()


def _jpeg_quality(image: Tensor, entry: Tensor) -> int | None:
    """The quality at which a codec explains most of how the first layer's input differs from the image."""

    def misfit(source: Tensor) -> float:
        seen, kernel = _as_seen(source, entry), _fit_kernel(source, entry, 1)
        assert seen is not None
        fitted = F.conv2d(seen, seen.new_tensor(kernel))
        return float((fitted - entry.reshape(fitted.shape).to(fitted)).var((2, 3)).sum())

    draws = Draws.for_images(image, 0)
    misfits = {quality: misfit(load_filter(f"jpeg:{quality}")(image, draws)) for quality in range(1, 101)}
    best = min(misfits, key=misfits.__getitem__)
    return best if misfits[best] < misfit(image) / 2 else None


def _is_linear(images: Tensor, entry: Tensor, moved: Tensor, after: Tensor, draws: Draws) -> bool:
    """Whether the gradient up to the first layer predicts what a step of some levels does there."""
    if not entry.requires_grad or len(entry) != len(images):
        return False
    change, signs = (after - entry).detach(), draws.within(1, *entry.shape[1:]).sign().to(entry)
    predicted = total(torch.autograd.grad(entry, images, signs)[0] * (moved - images.detach()))
    return bool((total(change * signs).to(predicted) - predicted).square().sum() <= 0.01 * change.square().sum())
