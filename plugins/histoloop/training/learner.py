"""A network with its optimiser, on a device."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from histoloop.core.errors import InputError
from histoloop.models.card import ModelCard
from histoloop.models.designs import DESIGNS
from histoloop.models.networks import Network
from histoloop.training.gaps import Gaps
from histoloop.training.loss import Targets, look_alike_tallies, loss_terms, soft_dice
from histoloop.training.patches import Batch
from histoloop.training.recipe import Recipe
from histoloop.training.replay import Replay

_LIGHT = ("small", "cells")


class Learner:
    def __init__(
        self, network: Network, card: ModelCard, recipe: Recipe, gaps: Gaps, device: str
    ) -> None:
        self.network = network.to(device)
        self.gaps = gaps
        self.steps = 0
        self._card = card
        self._recipe = recipe
        self._device = device
        self._half = _has_bfloat16(device)
        from_scratch = card.training is not None and card.training.start == "random"
        if card.network in _LIGHT and not recipe.train_all_layers and not from_scratch:
            _freeze_depthwise_filters(network.encoder)
        encoder = [weight for weight in network.encoder.parameters() if weight.requires_grad]
        decoder = [w for name, w in network.named_parameters() if not name.startswith("encoder.")]
        # A recorded step reads its rates from tensors.
        groups = [
            {"params": part, "lr": torch.zeros((), device=device)} for part in (encoder, decoder)
        ]
        self._optimiser = torch.optim.AdamW(
            groups, weight_decay=recipe.weight_decay, fused=True, capturable=device == "cuda"
        )
        self._descend = Replay(self._descend_once) if device == "cuda" else self._descend_once

    def step(self, batch: Batch, progress: float) -> None:
        recipe = self._recipe
        rate = recipe.rate_at(
            progress, recipe.learning_rate or DESIGNS[self._card.network].peak_rate
        )
        encoder, decoder = self._optimiser.param_groups
        encoder["lr"].fill_(rate)
        decoder["lr"].fill_(rate * recipe.last_layer_gradient_multiplier)
        arrays = (*batch[:5], self.gaps.penalties()[batch.slide])
        result = self._descend(*map(torch.from_numpy, arrays)).cpu()
        if not result[0].isfinite():
            raise InputError(f"Training diverged at step {self.steps}. Lower --learning-rate.")
        self.gaps.observe(batch, result[1:].view(len(batch.slide), -1, 4).numpy())
        self.steps += 1

    @torch.no_grad()
    def quality(self, batches: Sequence[Batch]) -> float:
        """Soft Dice, pooled over the batches and averaged over the classes."""
        self.network.eval()
        # Held-out slides are taken to be outlined as thoroughly as the others.
        usual = torch.from_numpy(self.gaps.penalties().mean(0, keepdims=True)).to(self._device)
        sums = []
        for batch in batches:
            pixels, *targets = (torch.from_numpy(part).to(self._device) for part in batch[:5])
            sums.append(loss_terms(self._card, self._logits(pixels), Targets(*targets), usual)[1])
        return float(soft_dice(torch.stack(sums).sum(0)))

    def _descend_once(
        self,
        pixels: Tensor,
        cover: Tensor,
        known: Tensor,
        assumed: Tensor,
        depth: Tensor,
        penalties: Tensor,
    ) -> Tensor:
        """Returns the loss and then the tallies of look-alikes, to be fetched in one go."""
        self.network.train()
        self.network.encoder.train(self._recipe.batch_norm)
        logits, targets = self._logits(pixels), Targets(cover, known, assumed, depth)
        entropy, sums = loss_terms(self._card, logits, targets, penalties)
        loss = entropy + 1 - soft_dice(sums)
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        tallies = look_alike_tallies(self._card, logits, targets)
        return torch.cat([loss.detach()[None], tallies.flatten()])

    def _logits(self, pixels: Tensor) -> Tensor:
        with torch.autocast(self._device, torch.bfloat16, self._half, cache_enabled=False):
            logits: Tensor = self.network(pixels)
        return logits.float().contiguous()


def _has_bfloat16(device: str) -> bool:
    """Emulated bfloat16 is slower than full precision."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def _freeze_depthwise_filters(encoder: nn.Module) -> None:
    """They hold few of the weights, but on a processor their gradients are slow."""
    for layer in encoder.modules():
        if isinstance(layer, nn.Conv2d) and layer.groups > 1:
            layer.requires_grad_(False)
