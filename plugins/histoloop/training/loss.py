"""Cross-entropy plus Dice, over what is known on each patch."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from histoloop.models.card import ModelCard

_IMPOSSIBLE = -1e4
# Whoever drew an outline has seen this many samples around it, so its edge is always taught.
_SEEN_SAMPLES = 4
_DEPTH_WEIGHT = 4
_SUSPECT, _CONFIDENT = 0.4, 0.7


class Targets(NamedTuple):
    """As in `Batch`, but on the network's device."""

    cover: Tensor
    known: Tensor
    assumed: Tensor
    depth: Tensor


def loss_terms(
    card: ModelCard, logits: Tensor, targets: Targets, penalties: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The mean cross-entropy, and the sums of soft Dice: rows of (twice the overlap, total).

    There is a row per class, and one for the classes of each head together. `penalties`, as
    [patch, head], weigh what the network finds where blank tissue is only assumed to be background.
    """
    entropy = logits.new_zeros(())
    sums = []
    depths = iter(zip(card.depth_channels.values(), targets.depth.unbind(1), strict=True))
    for number, (logs, head) in enumerate(_by_head(card, logits, targets)):
        is_known, weight = head.known > 0, head.known.amax(1)
        target = head.cover * is_known
        if penalties is not None:
            chance = functional.avg_pool2d(_chance(logs), 5, 1, 2, count_include_pad=False)
            alike = (_grown(chance > _SUSPECT, 2) * _unseen(head))[:, 0]
            weight = weight - alike * (1 - penalties[:, number, None, None])
        # Where a class is not known, what was left blank may be that class.
        unknown = logs[:, 1:].masked_fill(is_known, _IMPOSSIBLE)
        blank = torch.cat([logs[:, :1], unknown], 1).logsumexp(1)
        likelihood = (logs[:, 1:] * target).sum(1) + blank * (1 - target.sum(1))
        entropy = entropy - (likelihood * weight).sum() / weight.sum().clamp(min=1)
        if card.heads[number].touching:
            channel, depth = next(depths)
            # Blank tissue has no depth only where every class of the head is known.
            sure = weight * (is_known.all(1) | (depth > 0))
            errors = functional.binary_cross_entropy_with_logits(
                logits[:, channel], depth, sure, reduction="sum"
            )
            entropy = entropy + _DEPTH_WEIGHT * errors / sure.sum().clamp(min=1)

        found = logs[:, 1:].exp() * is_known
        if found.shape[1] > 1:
            found = torch.cat([found, found.sum(1, keepdim=True)], 1)
            target = torch.cat([target, target.sum(1, keepdim=True)], 1)
        overlap = (found * target * weight[:, None]).sum((0, 2, 3))
        total = ((found + target) * weight[:, None]).sum((0, 2, 3))
        sums.append(torch.stack([2 * overlap, total], 1))
    return entropy / len(card.heads), torch.cat(sums)


def soft_dice(sums: Tensor) -> Tensor:
    return ((sums[:, 0] + 1) / (sums[:, 1] + 1)).mean()


def look_alike_tallies(card: ModelCard, logits: Tensor, targets: Targets) -> Tensor:
    """[patch, head, 4]: the shares found but blank; known; found and outlined; outlined."""
    tallies = []
    for logs, head in _by_head(card, logits.detach(), targets):
        found = (logs[:, 1:].exp() * (head.known > 0)).sum(1, keepdim=True) > _CONFIDENT
        outlined = (head.cover * head.known).sum(1, keepdim=True)
        parts = found * _unseen(head), head.known.amax(1, True), found * outlined, outlined
        tallies.append(torch.cat(parts, 1).mean((2, 3)))
    return torch.stack(tallies, 1)


def _by_head(card: ModelCard, logits: Tensor, targets: Targets) -> Iterator[tuple[Tensor, Targets]]:
    for head, channels in card.head_channels():
        # Indexing with a list would copy it to the GPU, which a recorded step cannot do.
        own = (torch.stack([part[:, index] for index in head.classes], 1) for part in targets[:3])
        cover, known, assumed = own
        yield logits[:, channels].log_softmax(1), Targets(cover, known, assumed, targets.depth)


def _chance(logs: Tensor) -> Tensor:
    return 1 - logs[:, :1].detach().exp()


def _unseen(head: Targets) -> Tensor:
    """Where nobody is known to have looked. A correction of one class counts for its rivals."""
    assumed = head.assumed.amax(1, True) - (head.known - head.assumed).amax(1, True)
    return assumed.clamp(min=0) * (1 - _grown(head.cover.sum(1, True) > 0, _SEEN_SAMPLES))


def _grown(mask: Tensor, reach: int) -> Tensor:
    # With the patches as channels, a processor pools them all at once.
    planes = mask.float().transpose(0, 1).contiguous(memory_format=torch.channels_last)
    return functional.max_pool2d(planes, 2 * reach + 1, 1, reach).transpose(0, 1)
