"""Cross-entropy plus Dice, over what is known on each patch."""

import torch
from torch import Tensor

from histoloop.models.card import Head, ModelCard

_IMPOSSIBLE = -1e4


def loss_terms(
    card: ModelCard, logits: Tensor, cover: Tensor, weight: Tensor, known: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean cross-entropy, and the sums of soft Dice: rows of (twice the overlap, total).

    There is a row per class, and one for the classes of each head together.
    """
    entropy = logits.new_zeros(())
    sums = []
    for head, channels in card.head_channels():
        logs = logits[:, channels].log_softmax(1)
        target = _of(head, cover)
        is_known = _of(head, known)[..., None, None]
        # On a slide without a class's layer, what was left blank may be that class.
        unknown = logs[:, 1:].masked_fill(is_known, _IMPOSSIBLE)
        blank = torch.cat([logs[:, :1], unknown], 1).logsumexp(1)
        likelihood = (logs[:, 1:] * target).sum(1) + blank * (1 - target.sum(1))
        entropy = entropy - (likelihood * weight).sum() / weight.sum().clamp(min=1)

        found = logs[:, 1:].exp() * is_known
        if len(head.classes) > 1:
            found = torch.cat([found, found.sum(1, keepdim=True)], 1)
            target = torch.cat([target, target.sum(1, keepdim=True)], 1)
        overlap = (found * target * weight[:, None]).sum((0, 2, 3))
        total = ((found + target) * weight[:, None]).sum((0, 2, 3))
        sums.append(torch.stack([2 * overlap, total], 1))
    return entropy / len(card.heads), torch.cat(sums)


def _of(head: Head, by_class: Tensor) -> Tensor:
    # Indexing with a list would copy it to the GPU, which a recorded step cannot do.
    return torch.stack([by_class[:, index] for index in head.classes], 1)


def soft_dice(sums: Tensor) -> Tensor:
    return ((sums[:, 0] + 1) / (sums[:, 1] + 1)).mean()
