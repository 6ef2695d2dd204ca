# wamprobe-jax study policy-routing --problem libero-soup-in-basket --output routing
# These keys are laid over policy_routing.yaml for LIBERO's problems, whose steps are costly.
schema_version: 1
hypothesis: >
  With one training scene and equal simulator steps, a coordinator trained on paired branches
  succeeds more often on held-out scenes than one trained on unpaired rollouts.
problem: libero-soup-in-basket
hand_over:
  perceive: modular
  pre-manipulate: modular
  perform: end-to-end
  post-manipulate: modular
episodes: 10
training_seeds: 1
training_scenes: 1
roots: 1
budgets: []
demonstrations: 16
cloning_steps: 2000
