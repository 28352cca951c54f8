"""RecTools' SASRec network, trained with a softmax loss and fine-tuned as events arrive.

The training loop is ours. RecTools' own cannot add items to a fitted model, and it scores the
catalogue at every padded place, which on these short histories is most of the work.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from rectools.models.nn.item_net import IdEmbeddingsItemNet
from rectools.models.nn.transformers.net_blocks import LearnableInversePositionalEncoding
from rectools.models.nn.transformers.sasrec import SASRecTransformerLayers
from rectools.models.nn.transformers.similarity import DistanceSimilarityModule
from rectools.models.nn.transformers.torch_backbone import TransformerTorchBackbone

PADDING = 0  # so an item's token is its number plus one
TARGETS_PER_FIT_STEP, TARGETS_PER_TUNING_STEP = 1024, 128
WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class Settings:
    factors: int
    blocks: int
    heads: int
    dropout: float
    length: int  # of the history that is read
    negatives: (
        int  # drawn for each step, beside its targets; the catalogue's size is a full softmax
    )
    # The first fit, on every event.
    epochs: int
    learning_rate: float
    weight_decay: float
    # Each later refit draws events, the recent ones more often, and learns each from its past.
    draws_per_new_event: float
    half_life_days: float
    floor: float
    tuning_rate: float


class Sequences:
    """Every user's tokens in time order, one user's after another's. Ties fall at random."""

    def __init__(self, events, random):
        users, items, days = events.columns()
        order = np.lexsort((random.random(len(users)), days, users))
        users, self.tokens, self.days = users[order], items[order] + 1, days[order]
        places = np.arange(len(users))
        self.earlier = places - np.searchsorted(users, users)  # events of the same user
        self.later = np.searchsorted(users, users, "right") - 1 - places

    def windows(self, ends, length):
        """The tokens before each end, padded on the left, and the token that follows each."""
        sizes = np.minimum(self.earlier[ends], length)
        back = np.arange(sizes.max(), 0, -1)
        is_real = back <= sizes[:, None]
        places = np.where(is_real, ends[:, None] - back, 0)
        pair = (np.where(is_real, self.tokens[places + step], PADDING) for step in (0, 1))
        return tuple(torch.from_numpy(tokens).long() for tokens in pair)


def network(settings, items):
    factors, heads, dropout = settings.factors, settings.heads, settings.dropout
    backbone = TransformerTorchBackbone(
        heads,
        dropout,
        IdEmbeddingsItemNet(factors, items + 1, dropout),
        LearnableInversePositionalEncoding(True, settings.length, factors, use_scale_factor=True),
        SASRecTransformerLayers(settings.blocks, factors, heads, dropout),
        DistanceSimilarityModule("dot"),
        use_key_padding_mask=True,
    )
    for parameter in backbone.parameters():
        if parameter.dim() > 1:
            torch.nn.init.xavier_normal_(parameter)  # as RecTools does
    return backbone


class Model:
    def __init__(self, settings, events):
        torch.manual_seed(0)
        torch.set_flush_denormal(True)  # the softmax's tail would slow every product
        self.settings, self.events, self.random = settings, events, np.random.default_rng(0)
        self.network = network(settings, events.most_items)
        self.embeddings = self.network.item_model.ids_emb.weight
        self.optimizer = torch.optim.AdamW(
            self.network.parameters(),
            betas=(0.9, 0.98),
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self.fitted_events = self.fitted_items = 0

    def refit(self, day):
        self.fitted_items = len(self.events.items)
        self.network.train()
        if not self.fitted_events:
            self.fit()
        self.fine_tune(day)
        self.network.eval()
        self.fitted_events = len(self.events)

    def fit(self):
        """Learn every place of every history, at a rate that rises and then falls to zero."""
        settings = self.settings
        for epoch in range(settings.epochs):
            sequences = Sequences(self.events, self.random)
            ends = np.flatnonzero(
                (sequences.later % settings.length == 0) & (sequences.earlier > 0)
            )
            sizes = np.minimum(sequences.earlier[ends], settings.length)
            batches = self._batches(ends, sizes, sizes, TARGETS_PER_FIT_STEP)
            for at, batch in enumerate(batches):
                done = (epoch + (at + 0.5) / len(batches)) / settings.epochs
                rate = settings.learning_rate * min(done / WARM_UP_SHARE, 1 - done)
                inputs, targets = sequences.windows(batch, settings.length)
                is_real = targets != PADDING
                self._step(self._states(inputs)[is_real], targets[is_real], rate)

    def fine_tune(self, day):
        settings, sequences = self.settings, Sequences(self.events, self.random)
        if not settings.draws_per_new_event:
            return
        fading = np.exp2((sequences.days - day) / settings.half_life_days)
        odds = (settings.floor + fading) * (sequences.earlier > 0)
        # After the first fit, which knows nothing of time, the recent events count as new.
        new = len(self.events) - self.fitted_events if self.fitted_events else fading.sum()
        count = math.ceil(settings.draws_per_new_event * new)
        ends = self.random.choice(len(odds), count, p=odds / odds.sum())
        sizes = np.minimum(sequences.earlier[ends], settings.length)
        for batch in self._batches(ends, sizes, np.ones_like(ends), TARGETS_PER_TUNING_STEP):
            inputs, targets = sequences.windows(batch, settings.length)
            rate = settings.tuning_rate * len(batch) / TARGETS_PER_TUNING_STEP
            self._step(self._states(inputs)[:, -1], targets[:, -1], rate)

    @torch.inference_mode()
    def scores(self, ask):
        known = self.events.items
        tokens = [known[item_id] + 1 for item_id in ask.history if item_id in known]
        inputs = torch.tensor([tokens[: self.settings.length][::-1] or [PADDING]])
        return (self.embeddings[1 : self.fitted_items + 1] @ self._states(inputs)[0, -1]).numpy()

    def _batches(self, ends, sizes, targets, per_batch):
        """In random order. The windows of one are of like size, so that little is padding."""
        order = np.argsort(sizes * self.random.uniform(0.7, 1.3, len(sizes)))
        count = math.ceil(targets.sum() / per_batch)
        numbers = (np.cumsum(targets[order]) - 1) * count // targets.sum()
        batches = np.split(ends[order], np.flatnonzero(np.diff(numbers)) + 1)
        return [batches[at] for at in self.random.permutation(len(batches))]

    def _states(self, inputs):
        return self.network.encode_sessions({"x": inputs}, self.embeddings)

    def _step(self, states, targets, rate):
        """Each drawn negative stands for its share of the rest, to estimate the full softmax."""
        chosen, labels = targets.unique(return_inverse=True)
        is_other = torch.ones(self.fitted_items + 1, dtype=torch.bool)
        is_other[chosen] = is_other[PADDING] = False
        others = is_other.nonzero()[:, 0]
        drawn = others[torch.randperm(len(others))[: self.settings.negatives]]
        offsets = torch.zeros(len(chosen) + len(drawn))
        offsets[len(chosen) :] = math.log(max(len(others), 1) / max(len(drawn), 1))
        rows = self.embeddings.index_select(0, torch.cat((chosen, drawn)))
        loss = torch.nn.functional.cross_entropy(torch.addmm(offsets, states, rows.T), labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
