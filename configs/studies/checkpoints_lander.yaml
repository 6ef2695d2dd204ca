schema_version: 1
hypothesis: >
  Over the 100 checkpoints, decision_regret has a rank correlation with the published returns whose
  interval lies above 0, and a lead over ade whose interval excludes 0. The checkpoint that it picks
  earns more than the last one and than a random one, with intervals that exclude 0.
model: lander-rssm
by: epoch
value: return
pair: episode
# The horizon is that of the published planner. Give the published model-free actor as --policy.
# The published episodes' seeds are left out, so that no score sees one of them.
benchmark:
  source: gym:LunarLander-v3
  horizon: 25
  options:
    episode_steps: 600
    no_op: 0
    fields: [{name: x}, {name: y}, {name: vx}, {name: vy}, {name: tilt_angle}, {name: tilt_speed},
             {name: left_leg}, {name: right_leg}]
contexts: 128
decisions: {continuation: policy}
metrics: [decision_regret, decision_optimism, spearman, top1_regret, ade, reward_error]
episodes: 2
steps: 400
# The published planner's objective, with a far smaller search.
planner:
  kind: cem
  candidates: 16
  iterations: 2
  horizon: 16
  execute: 4
  elite_share: 0.25
  discount: 0.97
  reward_scale: 0.2
  end_penalty: 2.5
  idle_when: left_leg >= 0.5 and right_leg >= 0.5 and abs(vx) < 0.05 and abs(vy) < 0.05
