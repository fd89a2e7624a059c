import io

import numpy as np
import pytest
import torch
from pytorch_lightning.utilities import move_data_to_device

from lightning_rl.core.ranks import Ranks
from lightning_rl.data.replay import ReplayBuffer, observation_bytes
from lightning_rl.data.rollout import Rollout
from tests.support.devices import host_reads

pytestmark = pytest.mark.quick


def rollout(observation, next_observation, reward, age, terminated=False, **fields):
    """From `[time, env, ...]` arrays. The action is the reward, which tests make unique."""
    reward, age = torch.as_tensor(np.array(reward)).float(), torch.as_tensor(np.array(age))
    nothing = torch.zeros(*age.shape, 0)
    return Rollout(
        observation=torch.as_tensor(np.array(observation)),
        next_observation=torch.as_tensor(np.array(next_observation)),
        action=reward,
        reward=reward,
        terminated=torch.as_tensor(np.broadcast_to(terminated, age.shape).copy()),
        truncated=torch.zeros_like(age, dtype=torch.bool),
        episode_step=age,
        state=nothing,
        next_state=nothing,
        **fields,
    )


def counting(first, steps, envs=1, length=3, terminates=False):
    """The observation is the step of the episode; the reward is `1 + t + 1000 * env`."""
    t = np.arange(first, first + steps)[:, None].repeat(envs, 1)
    age = t % length
    seen = age[..., None].astype(np.float32)
    ends = terminates & (age == length - 1)
    return rollout(seen, seen + 1, 1 + t + 1000 * np.arange(envs), age, ends)


def everything(buffer):
    return buffer.batch(np.arange(len(buffer)))


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True), file.tell()


@pytest.mark.parametrize("terminates", [False, True])
def test_two_step_windows_stop_at_an_episodes_end_and_at_the_newest_step(terminates):
    buffer = ReplayBuffer(10, 1, gamma=0.5, seed=0, n_step=2)
    buffer.add(counting(0, 5, terminates=terminates))
    batch = everything(buffer)
    assert batch.reward.tolist() == [1 + 2 / 2, 2 + 3 / 2, 3, 4 + 5 / 2, 5]
    assert batch.next_observation.flatten().tolist() == [2, 3, 3, 2, 2]
    at_the_end = [0, 0] if terminates else [0.25, 0.5]
    assert batch.discount.tolist() == [0.25, *at_the_end, 0.25, 0.5]


@pytest.mark.parametrize("seed", range(20))
def test_windows_match_a_plain_loop_however_the_ring_has_wrapped(seed):
    random = np.random.default_rng(seed)
    envs, rows, n, length = random.integers(1, [4, 12, 6, 8]).tolist()
    buffer, steps = ReplayBuffer(envs * rows, envs, gamma=0.9, seed=0, n_step=n), 0
    for size in random.integers(1, 15, 4).tolist():
        buffer.add(counting(steps, size, envs, length))
        steps += size
    batch = everything(buffer)
    kept = [1 + t + 1000 * env for t in range(steps)[-rows:] for env in range(envs)]
    assert sorted(batch.action.tolist()) == sorted(kept)
    for first, reward, discount in zip(batch.action, batch.reward, batch.discount, strict=True):
        t = int(first) % 1000 - 1
        taken = min(n, length - t % length, steps - t)
        assert reward == pytest.approx(sum(0.9**k * (int(first) + k) for k in range(taken)))
        assert discount == pytest.approx(0.9**taken)


def test_objectives_have_their_own_discounts_and_the_mask_is_that_of_the_last_step():
    buffer = ReplayBuffer(4, 1, gamma=[0.5, 0.1], seed=0, n_step=2)
    seen, masks = np.zeros((2, 1, 1), np.float32), torch.eye(2).bool().view(2, 1, 1, 2)
    fields = {"next_action_mask": masks, "extras": {"tag": torch.tensor([[7], [8]])}}
    buffer.add(rollout(seen, seen, [[[1, 2]], [[4, 30]]], [[0], [1]], **fields))
    batch = everything(buffer)
    assert batch.reward.tolist() == [[3, 5], [4, 30]]
    assert batch.discount.numpy() == pytest.approx(np.array([[0.25, 0.01], [0.5, 0.1]]))
    assert batch.next_action_mask.flatten(1).tolist() == [[False, True]] * 2
    assert batch.extras["tag"].tolist() == [7, 8]


def test_prioritised_draws_follow_the_errors_and_are_weighted_back():
    buffer = ReplayBuffer(500, 1, gamma=1, seed=0, priority_exponent=0.5)
    buffer.add(counting(0, 200))
    errors = torch.zeros(200).index_put((torch.tensor([3, 150]),), torch.tensor([1e4, -9e4]))
    buffer.update_priorities(everything(buffer), errors)
    batch = buffer.sample(4000, correction=1)
    assert [(batch.slots == x).float().mean() for x in (3, 150)] == pytest.approx(
        [0.25, 0.75], abs=0.03
    )
    assert batch.weight[batch.slots == 3][0] / batch.weight[batch.slots == 150][0] == pytest.approx(
        3
    )
    buffer.add(counting(200, 1))  # a new transition is as likely as the likeliest
    assert (buffer.sample(4000).slots == 200).float().mean() == pytest.approx(3 / 7, abs=0.03)


def game(layout, steps=120, envs=2, length=25, side=20):
    """Observations and next observations, as `layout` makes them of the last four pictures."""
    pictures = np.random.default_rng(0).integers(256, size=(9, length + 1, envs, 3, side, side))
    pictures[:, 8:16, 0] = pictures[:, 8:9, 0]  # one env stands still for a while

    def see(t, ahead):
        ages = np.maximum(t % length + ahead - np.arange(4)[::-1], 0)
        return [layout(pictures[t // length, ages, env].astype(np.uint8)) for env in range(envs)]

    for t in range(steps):
        name = [t + 1000 * np.arange(envs)]
        yield rollout([see(t, 0)], [see(t, 1)], name, [[t % length] * envs])


LAYOUTS = {  # and how many new planes a step brings
    "grey stack": (lambda x: x[:, 0], 1),
    "stacked last": (lambda x: x[:, 0].transpose(1, 2, 0), 1),
    "colour stack": (lambda x: x.reshape(12, *x.shape[2:]), 3),
    "four axes": (lambda x: x.transpose(0, 2, 3, 1), 3),
    "colour picture": (lambda x: x[-1].transpose(1, 2, 0), 3),
    "grey picture": (lambda x: x[-1, 0], 1),
}


def assert_holds(buffer, steps):
    batch = everything(buffer)
    for row, name in enumerate(batch.action.long().tolist()):
        env, t = divmod(name, 1000)
        assert torch.equal(batch.observation[row], steps[t].observation[0, env])
        assert torch.equal(batch.next_observation[row], steps[t].next_observation[0, env])


@pytest.mark.parametrize(("layout", "planes"), LAYOUTS.values(), ids=LAYOUTS)
def test_pixels_come_back_exactly_and_each_frame_is_stored_once(layout, planes):
    steps, buffer = list(game(layout)), ReplayBuffer(100, 2, gamma=1, seed=0)
    for t, step in enumerate(steps):
        buffer.add(step)
        if t == 70:
            state, _ = through_a_file(buffer.state_dict())
            buffer = ReplayBuffer(100, 2, gamma=1, seed=1)
            buffer.load_state_dict(state)
        if t % 10 == 9:
            assert_holds(buffer, steps)
    once = planes * 20 * 20
    assert buffer.nbytes < 1.7 * 100 * once  # frame numbers are large beside such small frames
    assert observation_bytes(steps[0].observation[0, 0].numpy()) == pytest.approx(once, rel=0.1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("layout", [None, *LAYOUTS])
def test_a_mirror_gives_the_hosts_batches_as_the_ring_wraps_grows_and_is_restored(layout, device):
    options = {"gamma": 0.9, "seed": 0, "n_step": 2}
    plain = ReplayBuffer(40, 2, **options)
    mirrored = ReplayBuffer(40, 2, **options, device=device, mirrored=True)
    steps = game(LAYOUTS[layout][0]) if layout else (counting(t, 1, 2) for t in range(120))
    for t, step in enumerate(steps):
        plain.add(step)
        mirrored.add(step)
        if t == 30:
            mirrored.load_state_dict(through_a_file(plain.state_dict())[0])
        if t % 3 == 0 and not 60 < t < 90:  # in that gap it falls more than a whole ring behind
            found, expected = mirrored.sample(64), plain.sample(64)
            assert found.observation.device.type == device
            torch.testing.assert_close(found[:5], expected[:5], check_device=False)


def with_resets(first, steps, envs=3):
    """Env `i` spends every `i + 2`th step on a reset."""
    rollout = counting(first, steps, envs)
    t, period = torch.arange(first, first + steps)[:, None], torch.arange(envs) + 2
    rollout.valid = t % period != period - 1
    rollout.episode_step = t % period * rollout.valid
    return rollout


@pytest.mark.parametrize("exponent", [None, 0.6])
def test_steps_that_only_reset_are_never_drawn_and_the_rest_are_drawn_alike(exponent):
    def make():
        return ReplayBuffer(18, 3, gamma=1, seed=0, n_step=3, priority_exponent=exponent)

    buffer, steps = make(), 0
    for size in (1, 3, 4, 9, 2, 5):
        buffer.add(with_resets(steps, size))
        steps += size
        held = with_resets(max(steps - 6, 0), min(steps, 6))
        assert len(buffer) == held.num_steps
        restored = make()
        restored.load_state_dict(through_a_file(buffer.state_dict())[0])
        batch = buffer.sample(6000)
        assert torch.equal(restored.sample(6000).slots, batch.slots)
        names, counts = batch.action.unique(return_counts=True)
        assert names.tolist() == sorted(held.flatten(held.action).tolist())
        assert counts.numpy() == pytest.approx(6000 / len(names), rel=0.2)
        is_alone = batch.action < 1000  # env 0's episodes are one step long
        assert torch.equal(batch.reward[is_alone], batch.action[is_alone])


def test_a_buffer_goes_on_when_its_env_starts_or_stops_having_steps_that_only_reset():
    buffer = ReplayBuffer(30, 3, gamma=1, seed=0)
    for rollout in (counting(0, 2, 3), with_resets(2, 2), counting(4, 2, 3)):
        buffer.add(rollout)
    assert len(buffer) == len(buffer.sample(500).action.unique()) == 18 - 3


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("exponent", [None, 0.6])
@pytest.mark.parametrize("source", ["counting", "resets", "pixels"])
def test_a_buffer_on_the_device_gives_the_hosts_batches_and_reads_nothing_back(
    source, exponent, device
):
    options = {"gamma": 0.9, "seed": 0, "n_step": 2, "priority_exponent": exponent}
    host = ReplayBuffer(40, 2, **options)
    there = ReplayBuffer(40, 2, **options, device=device, on_device=True)
    make = with_resets if source == "resets" else counting
    steps = (make(t, 3, 2) for t in range(0, 90, 3))
    for t, step in enumerate(game(LAYOUTS["grey stack"][0], 30) if source == "pixels" else steps):
        host.add(step)
        there.add(move_data_to_device(step, device))
        if t == 10:
            there.load_state_dict(through_a_file(host.state_dict())[0])
        if t == 20:
            host.load_state_dict(through_a_file(there.state_dict())[0])
        with host_reads() as reads:
            found = there.sample(16, 0.5)
            there.update_priorities(found, found.reward)
        assert reads == []
        expected = host.sample(16, 0.5)
        host.update_priorities(expected, expected.reward)
        assert found.observation.device.type == device
        torch.testing.assert_close(found, expected, check_device=False)


def test_ten_thousand_atari_transitions_take_under_80_megabytes():
    buffer = ReplayBuffer(10_000, 1, gamma=1, seed=0)
    buffer.add(next(game(LAYOUTS["grey stack"][0], envs=1, side=84)))
    assert 10_000 * 84 * 84 < buffer.nbytes < 80e6


@pytest.mark.parametrize("exponent", [None, 0.6])
def test_a_saved_buffer_goes_on_exactly_and_only_its_filled_part_is_written(exponent):
    old, new = (
        ReplayBuffer(10**6, 2, gamma=0.9, seed=seed, n_step=3, priority_exponent=exponent)
        for seed in (0, 1)
    )
    old.add(counting(0, 10, 2))
    old.update_priorities(old.sample(5), torch.arange(5.0))
    state, size = through_a_file(old.state_dict())
    new.load_state_dict(state)
    for buffer in (old, new):
        buffer.add(counting(10, 2, 2))
    assert torch.equal(old.sample(50).reward, new.sample(50).reward)
    assert size < 10_000


def test_a_buffer_that_opts_out_comes_back_empty_with_a_warning(caplog):
    old, new = (ReplayBuffer(10, 1, gamma=1, seed=0, saved=False) for _ in range(2))
    old.add(counting(0, 5))
    new.load_state_dict(old.state_dict())
    assert len(new) == 0
    assert "no replay buffer" in caplog.text


def test_transitions_are_dealt_to_another_number_of_ranks_and_no_window_joins_two_envs():
    old = ReplayBuffer(40, 4, gamma=1, seed=0, n_step=2)
    old.add(counting(0, 13, 4, length=100))
    found = []
    for rank in range(2):
        new = ReplayBuffer(20, 1, gamma=1, seed=0, n_step=2)
        new.load_from_ranks([old.state_dict()], Ranks(rank, 2))
        found += everything(new).reward.tolist()
    assert sorted(found) == sorted(everything(old).reward.tolist())


def test_a_smaller_buffer_keeps_the_newest_pixels():
    steps = list(game(LAYOUTS["grey stack"][0], steps=40))
    old, new = (ReplayBuffer(size, 2, gamma=1, seed=0) for size in (60, 20))
    for step in steps:
        old.add(step)
    new.load_state_dict(old.state_dict())
    assert set(everything(new).action.remainder(1000).tolist()) == set(range(30, 40))
    assert_holds(new, steps)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("envs", [1, 2, 4])
def test_received_steps_are_held_once_and_no_window_crosses_a_join(envs, on_device):
    options = {"gamma": 1, "seed": 0, "n_step": 2, "on_device": on_device}
    sender, receiver = ReplayBuffer(40, 2, **options), ReplayBuffer(60, envs, **options)
    sender.add(counting(100, 4, 2, length=1000))
    sender.take_unsent()
    sender.add(counting(104, 3, 2, length=1000))
    receiver.add(counting(0, 2, envs, length=1000))
    receiver.take_unsent()
    receiver.receive(sender.take_unsent())
    state, _ = through_a_file(receiver.state_dict())
    (receiver := ReplayBuffer(60, envs, **options)).load_state_dict(state)
    receiver.add(counting(2, 2, envs, length=1000))
    own = [1 + t + 1000 * env for t in range(4) for env in range(envs)]
    batch = receiver.sample(1000)
    assert len(receiver) == len(own) + 6
    assert set(batch.action.tolist()) == {*own, 105, 106, 107, 1105, 1106, 1107}
    # A window is one step, or that and the true next one.
    has_two = batch.reward != batch.action
    assert has_two.any()
    assert torch.equal(batch.reward[has_two], 2 * batch.action[has_two] + 1)
    assert sorted(receiver.take_unsent()["reward"].ravel()) == sorted(own[2 * envs :])
    assert sender.take_unsent() is receiver.take_unsent() is None


def test_received_frames_come_back_exactly_as_the_ring_wraps():
    frames = np.random.default_rng(0).integers(256, size=(2, 40, 6, 6), dtype=np.uint8)

    def stacks(source, first):
        t = np.arange(first, first + 3)[:, None]
        seen, later = (frames[source][t[..., None] + k + np.arange(4)] for k in (0, 1))
        return rollout(seen, later, 100 * source + t, t)

    buffers = [ReplayBuffer(10, 1, gamma=1, seed=0) for _ in range(2)]
    for first in range(0, 30, 3):
        for source, buffer in enumerate(buffers):
            buffer.add(stacks(source, first))
        for buffer, steps in zip(buffers, [x.take_unsent() for x in buffers][::-1], strict=True):
            buffer.receive(steps)
        batch = everything(buffers[0])
        for number, seen in zip(batch.action.long().tolist(), batch.observation, strict=True):
            assert np.array_equal(seen, frames[number // 100, number % 100 :][:4])
