schema_version: 1
hypothesis: >
  A coordinator that chooses by state succeeds more often than either family alone, the best fixed
  hand-over, one choice per episode and an untrained coordinator. It also beats one trained on
  unpaired rollouts of as many simulator steps. UCB beats uniform allocation at each budget.
problem: pick-and-place
families: [modular, end-to-end]
# The best of all fixed tables on validation scenes.
hand_over:
  perceive: end-to-end
  pre-manipulate: end-to-end
  perform: end-to-end
  post-manipulate: modular
scenes: test
episodes: 1000
training_seeds: 5
roots: 256
continuations: 20
budgets: [5, 10, 20, 50]
exploration: 1.0
training_steps: 1500
demonstrations: 2048
cloning_steps: 6000
