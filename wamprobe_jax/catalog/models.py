"""Built-in models by name. The defaults are the six baselines."""

from wamprobe_jax.core.registry import Entry, Registry


def _model(name: str, factory: str, summary: str, *, default: bool = False) -> Entry:
    return Entry(name, f"wamprobe_jax.models.{factory}", summary, default=default)


PIXEL_BASELINES = ("pixel-oracle", "pixel-action-agnostic", "pixel-copy-last", "random-scorer")
"""The defaults where all that is observed is frames."""

CHECKPOINTS = {
    "lewm": Entry(
        "lewm:CHECKPOINT",
        "wamprobe_jax.bridges.stable_worldmodel.lewm:load",
        "A LeWM checkpoint: a file, a folder or a repository of the Hugging Face Hub.",
    )
}
"""Other people's checkpoints, by prefix. A factory takes `checkpoint_path` or `hub_name`."""

MODELS = Registry(
    "model",
    "wamprobe_jax.models",
    [
        _model("oracle", "baselines:oracle", "The true rollout.", default=True),
        _model(
            "noisy-linear",
            "baselines:noisy_linear",
            "The true response plus process noise.",
            default=True,
        ),
        _model(
            "action-agnostic",
            "baselines:action_agnostic",
            "The reference branch's future, whatever the action.",
            default=True,
        ),
        _model("copy-last", "baselines:copy_last", "Nothing moves.", default=True),
        _model(
            "wrong-direction",
            "baselines:wrong_direction",
            "Mirrors the effect of the action.",
            default=True,
        ),
        _model(
            "random-scorer", "baselines:RandomScorer", "Random scores, and no future.", default=True
        ),
        _model("action-only", "baselines:ActionOnly", "Prefers small actions, and sees no state."),
        _model("arm-only", "faults:arm_only", "The true robot, with the objects' no-op future."),
        _model("moves-untouched", "faults:moves_untouched", "Objects follow the arm from afar."),
        _model("goal-seeking", "faults:goal_seeking", "Objects drift towards the goal."),
        _model("passes-through", "faults:passes_through", "The robot sinks into what it pushes."),
        _model("slipping-grasp", "faults:slipping_grasp", "A held object slides from the grasp."),
        _model("teleporting", "faults:teleporting", "Objects jump away for a single step."),
        _model("lagging-arm", "faults:lagging_arm", "The robot moves late."),
        _model("horizon-dependent", "faults:horizon_dependent", "Its prefix changes with H."),
        _model("always-succeeds", "faults:always_succeeds", "Failing branches end in success."),
        _model("fake-dependence", "faults:fake_dependence", "Each action gets a random effect."),
        _model("overconfident", "faults:overconfident", "Samples agree more than they should."),
        _model("calibrated", "faults:calibrated", "Samples spread exactly as far as they err."),
        _model("pixel-oracle", "other_spaces:pixel_oracle", "The true frames."),
        _model("pixel-noisy", "other_spaces:pixel_noisy", "The true frames plus pixel noise."),
        _model(
            "pixel-action-agnostic",
            "other_spaces:pixel_action_agnostic",
            "The reference branch's frames, whatever the action.",
        ),
        _model("pixel-dark", "other_spaces:pixel_dark", "The true frames, light and dark swapped."),
        _model("pixel-bgr", "other_spaces:pixel_bgr", "The true frames, red and blue swapped."),
        _model("pixel-copy-last", "other_spaces:pixel_copy_last", "The last observed frame."),
        _model("latent-oracle", "other_spaces:latent_oracle", "The true future, as latents."),
        _model(
            "latent-action-agnostic",
            "other_spaces:latent_action_agnostic",
            "The reference branch's future as latents, whatever the action.",
        ),
        _model("expert-policy", "policies:expert_policy", "Acts as the expert, and predicts that."),
        _model(
            "wishful-policy",
            "policies:wishful_policy",
            "Predicts the expert's future, but acts too weakly to cause it.",
        ),
        _model("pixel-expert-policy", "policies:pixel_expert_policy", "expert-policy, in frames."),
        _model(
            "pixel-wishful-policy", "policies:pixel_wishful_policy", "wishful-policy, in frames."
        ),
        Entry(
            "lander-rssm",
            "wamprobe_jax.bridges.lander.rssm:load",
            "The published RSSM of LunarLander-v3. Needs the option checkpoint_path.",
        ),
    ],
)

POLICIES = {
    "lander-actor": Entry(
        "lander-actor:FILE",
        "wamprobe_jax.bridges.lander.actor:load",
        "The published model-free actor of LunarLander-v3.",
    ),
}
"""Published policies, by prefix. A factory takes the path of the weights."""
