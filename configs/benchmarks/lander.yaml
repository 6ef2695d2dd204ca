# LunarLander-v3 with the episodes on which nsmoly/LunarLander_RSSM scores its planner.
source: gym:LunarLander-v3
options:
  episode_steps: 600
  first_seed: 12346  # Its episode i, counted from 1, has the seed 12345 + i.
  no_op: 0
  fields:
    - {name: x}
    - {name: y}
    - {name: vx}
    - {name: vy}
    - {name: tilt_angle}
    - {name: tilt_speed}
    - {name: left_leg}
    - {name: right_leg}
