import pytest
import torch
from torch.distributions import Categorical, Normal

from lightning_rl.nn.distributions import CategoricalHead, GaussianHead

pytestmark = pytest.mark.quick


@pytest.fixture
def generator():
    return torch.manual_seed(0)


def test_choices_of_unequal_size_score_like_separate_categoricals(generator):
    head, outputs = CategoricalHead((2, 3)), torch.randn(20, 6)
    action = head.act(outputs, None, generator)
    parts = Categorical(logits=outputs[:, :2]), Categorical(logits=outputs[:, 3:])
    log_prob = sum(part.log_prob(a) for part, a in zip(parts, action.T, strict=True))
    entropy = sum(part.entropy() for part in parts)
    torch.testing.assert_close(head.score(outputs, None, action), (log_prob, entropy))


def test_choices_are_drawn_as_often_as_they_are_likely(generator):
    probabilities = torch.tensor([0.1, 0.6, 0.3])
    actions = CategoricalHead((3,)).act(probabilities.log().expand(20_000, 3), None, generator)
    assert actions.flatten().bincount() / 20_000 == pytest.approx(probabilities, abs=0.01)


@pytest.mark.parametrize("sigma", ["learned", "state", 0.2])
def test_a_gaussian_draws_and_scores_like_torchs(sigma, generator):
    head = GaussianHead(2, sigma, initial_sigma=0.5, tanh_mean=True)
    outputs = torch.randn(5000, head.size)
    scale = {"learned": 0.5, "state": outputs[:, 2:].sigmoid(), 0.2: 0.2}[sigma]
    normal = Normal(outputs[:, :2].tanh(), scale)
    action = head.act(outputs, None, generator).detach()
    expected = normal.log_prob(action).sum(-1), normal.entropy().sum(-1)
    torch.testing.assert_close(head.score(outputs, None, action), expected, atol=1e-4, rtol=1e-4)
    assert ((action - normal.mean) / normal.stddev).std() == pytest.approx(1, abs=0.03)
    assert torch.equal(head.act(outputs, None, None), normal.mean)
