# The planner of nsmoly/LunarLander_RSSM, for configs/benchmarks/lander.yaml.
schema_version: 1
kind: cem
candidates: 384
horizon: 25
execute: 1
iterations: 4
knots: 25
elite_share: 0.125  # 48 elites
smoothing: 0.7
least_spread: 0
warm_start: false
discount: 0.97
reward_scale: 0.2
end_penalty: 2.5
idle_when: left_leg >= 0.5 and right_leg >= 0.5 and abs(vx) < 0.05 and abs(vy) < 0.05
