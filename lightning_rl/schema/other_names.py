"""What other libraries call our settings: Lightning, MLflow, Stable-Baselines3, CleanRL, RLlib."""

from collections.abc import Collection

# Each of our keys, and the names that it goes by elsewhere.
_NAMES = {
    "total_steps": "total_timesteps n_timesteps timesteps max_steps max_epochs",
    "seed": "seed_everything",
    "algorithm": "model",
    "env": "data",
    "tracking": "mlflow",
    "tracking.uri": "tracking_uri",
    "tracking.experiment": "experiment_name",
    "algorithm.lr": "learning_rate policy_lr actor_lr",
    "algorithm.critic_lr": "q_lr",
    "algorithm.lr_schedule": "anneal_lr lr_scheduler",
    "algorithm.gamma": "discount discount_factor",
    "algorithm.gae_lambda": "lambda lambda_ lam",
    "algorithm.rollout_steps": "num_steps train_freq train_frequency rollout_fragment_length",
    "algorithm.updates_per_rollout": "gradient_steps",
    "algorithm.epochs": "n_epochs update_epochs num_sgd_iter num_epochs",
    "algorithm.batch_size": "minibatch_size sgd_minibatch_size num_minibatches",
    "algorithm.clip": "clip_range clip_coef clip_param",
    "algorithm.value_clip": "clip_range_vf vf_clip_param",
    "algorithm.max_kl": "target_kl",
    "algorithm.entropy_weight": "ent_coef entropy_coef entropy_coeff",
    "algorithm.initial_temperature": "ent_coef alpha initial_alpha",
    "algorithm.learn_temperature": "autotune",
    "algorithm.value_weight": "vf_coef vf_loss_coeff",
    "algorithm.max_grad_norm": "grad_clip gradient_clip_val",
    "algorithm.normalize_advantages": "normalize_advantage norm_adv",
    "algorithm.normalize_rewards": "norm_reward",
    "algorithm.initial_sigma": "log_std_init",
    "algorithm.optimizer": "use_rms_prop optimizer_class",
    "algorithm.target_every_steps": "target_update_interval target_network_frequency",
    "algorithm.epsilon_start": "exploration_initial_eps start_e",
    "algorithm.epsilon_end": "exploration_final_eps end_e",
    "algorithm.epsilon_steps": "exploration_fraction",
    "algorithm.exploration_noise": "action_noise noise_std",
    "algorithm.target_noise": "target_policy_noise policy_noise",
    "algorithm.target_noise_clip": "noise_clip",
    "algorithm.policy_delay": "policy_frequency",
    "algorithm.critics": "n_critics",
    "algorithm.quantiles": "n_quantiles",
    "algorithm.dropped_quantiles": "top_quantiles_to_drop_per_net",
    "algorithm.her": "replay_buffer_class goal_selection_strategy",
    "algorithm.her_ratio": "n_sampled_goal",
    "network": "policy_kwargs policy",
    "network.hidden": "net_arch fcnet_hiddens hidden_sizes",
    "network.activation": "activation_fn fcnet_activation",
    "network.encoder": "features_extractor_class",
    "network.shared": "share_features_extractor vf_share_layers",
    "network.normalize_observations": "norm_obs normalize",
    "env.id": "env_id",
    "env.num_envs": "n_envs",
    "env.kwargs": "env_kwargs env_config",
    "env.wrappers": "env_wrapper wrapper_class",
    "env.pixels.stack": "frame_stack n_stack",
    "env.info_keys": "info_keywords",
    "env.vectorization": "vec_env_cls",
    "eval.env.kwargs": "eval_env_kwargs",
    "eval.every_steps": "eval_freq evaluation_interval val_check_interval",
    "eval.episodes": "n_eval_episodes eval_episodes",
    "eval.greedy": "deterministic",
    "checkpoint.every_steps": "save_freq every_n_train_steps",
    "checkpoint.dir": "save_path best_model_save_path dirpath",
    "trainer.logger": "tensorboard_log",
    "tracking.log_every_steps": "log_interval log_every_n_steps",
    "trainer.accelerator": "device",
}
_NESTED = ("eval.env.kwargs", "env.pixels.stack")


def equivalent_key(key: str, known: Collection[str]) -> str | None:
    """The one of the `known` keys that another library calls `key`, or `None`."""
    section, _, name = key.rpartition(".")
    if section == "trainer":  # whose names are Lightning's
        return None
    if name == "n_steps":  # in Stable-Baselines3: the n-step return, or an on-policy rollout
        meant = ["algorithm.n_step", "algorithm.rollout_steps"]
    elif name == "gradient_steps":  # an on-policy algorithm counts passes over the rollout
        meant = ["algorithm.updates_per_rollout", "algorithm.epochs"]
    elif section == "eval" and f"env.{name}" in known:
        return f"eval.env.{name}"
    else:
        meant = [ours for ours, theirs in _NAMES.items() if name in theirs.split()]
    return next((ours for ours in meant if ours in known or ours in _NESTED), None)
