# wamprobe-jax study policy-routing --problem mjx-grasp --output routing
# These keys are laid over policy_routing.yaml for that problem.
schema_version: 1
hypothesis: >
  With one training scene and equal simulator steps, a coordinator trained on paired branches
  succeeds more often on held-out scenes than one trained on unpaired rollouts. It also beats each
  family alone and one choice per episode. It does not beat the best fixed hand-over, which was
  chosen on 256 scenes.
problem: mjx-grasp
# The best of the eight fixed tables on 256 validation scenes.
hand_over:
  perceive: modular
  pre-manipulate: modular
  perform: end-to-end
  post-manipulate: modular
episodes: 500
training_seeds: 10
training_scenes: 1
roots: 16
budgets: []
demonstrations: 16
cloning_steps: 2000
