"""What is averaged, and with what weights."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rl.algorithms.dqn.federation_settings import KEY, FederationSettings
from lightning_rl.core.ranks import Ranks
from lightning_rl.errors import SettingError, suggestion


def split_layers(policy: nn.Module, settings: FederationSettings) -> tuple[list[str], list[str]]:
    """The names of the shared tensors that change in training, and of the personal ones.

    Frozen parameters, such as priors, are neither: every client starts with the same.
    """
    frozen = {name for name, weight in policy.named_parameters() if not weight.requires_grad}
    tensors = policy.state_dict().items()
    names = [name for name, x in tensors if x.is_floating_point() and name not in frozen]
    personal = set(() if settings.shares_weights else names)
    for part in settings.personal:
        matches = [name for name in names if f".{part}." in f".{name}."]
        if not matches:
            layers = list(dict.fromkeys(name.rpartition(".")[0] for name in names))
            hint = suggestion(part, layers) or f"; the layers are {', '.join(layers)}"
            raise SettingError(f"{KEY}.personal", f"{KEY}.personal: no layer is '{part}'{hint}")
        personal.update(matches)
    return [x for x in names if x not in personal], [x for x in names if x in personal]


def added_tensors(learner: nn.Module) -> list[Tensor]:
    """What is shared beside the policy: the reward units, and a subclass's added weights."""
    named = learner.named_parameters()
    added = [x.detach() for name, x in named if x.requires_grad and not name.startswith("policy.")]
    return added + [
        x for name, x in learner.state_dict().items() if name.startswith("normalization.")
    ]


def client_weights(weighting: str, steps: Sequence[int], scores: Sequence[float]) -> np.ndarray:
    """Each client's weight in an average. A score is NaN until a client has ended an episode.

    Returns may be negative and of any scale, so scores are standardised and then softmaxed.
    """
    weights = np.ones(len(steps))
    known = [score for score in scores if not np.isnan(score)]
    if weighting == "samples" and any(steps):
        weights = np.array(steps, float)
    elif weighting == "score" and len(set(known)) > 1:
        weights = np.exp(np.nan_to_num((np.array(scores) - np.mean(known)) / np.std(known)))
    return weights


def weighted_mean(
    models: Sequence[list[Tensor]], weights: Sequence[float], ranks: Ranks
) -> list[Tensor]:
    """Tensor by tensor, the mean over every rank's `models`; an ensemble's members stay apart.

    Summed in double precision and divided last, so that the result does not depend on how clients
    are divided among ranks: rounded thirds would break ties by the order in which they were added.
    """
    sizes = [tensor.numel() for tensor in models[0]]
    total = torch.zeros(sum(sizes) + 1, dtype=torch.float64, device=ranks.device)
    total[-1] = sum(weights)
    parts = total[:-1].split(sizes)
    for model, weight in zip(models, weights, strict=True):
        for part, tensor in zip(parts, model, strict=True):
            part.add_(tensor.flatten(), alpha=weight)
    total = ranks.sum(total)
    parts = (total[:-1] / total[-1]).split(sizes)
    means = [part.view_as(like) for part, like in zip(parts, models[0], strict=True)]

    # Nothing is wider than a float64, so those are added in the order of the clients' numbers.
    wide = [index for index, tensor in enumerate(models[0]) if tensor.dtype == torch.float64]
    if wide:
        own = [
            (weight, [x[i].cpu() for i in wide]) for x, weight in zip(models, weights, strict=True)
        ]
        terms = [x for row in itertools.zip_longest(*ranks.gather(own)) for x in row if x]
        divisor = sum(weight for weight, _ in terms)
        for place, index in enumerate(wide):
            means[index] = torch.stack([weight * x[place] for weight, x in terms]).sum(0) / divisor
    return means
