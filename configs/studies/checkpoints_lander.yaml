schema_version: 1
hypothesis: >
  Over the 100 checkpoints, decision_regret has a rank correlation with the published returns whose
  interval lies above 0, and a lead over ade whose interval excludes 0. The checkpoint that it picks
  earns more than the last one and than a random one, with intervals that exclude 0.
model: lander-rssm
by: epoch
value: return
pair: episode
# The horizon is that of the published planner. The published model-free actor is the policy.
benchmark: {source: "gym:LunarLander-v3", horizon: 25, options: {episode_steps: 600}}
decisions: {continuation: policy}
metrics: [decision_regret, decision_optimism, spearman, top1_regret, ade, reward_error]
