# The benchmark `mjx-push`. A copy of this file and push.xml runs with --benchmark FILE.
schema_version: 1
source: mjcf
name: mjx-push
options:
  scene_path: push.xml
  task: mjx-push
  instruction: Push the block onto the green disc.
  control_rate: 10
  cameras: {front: [128, 128], top: [128, 128]}

  fields:
    effector: {body: pusher, axes: xy, role: effector}
    block: {body: block, axes: xy, role: object}
    block_height: {body: block, axes: z, role: object}
    # A turn of 1 rad counts as 0.03 m, about as far as it moves the block's side.
    block_quat: {orientation: block, role: object, scale: 0.03}
    goal: {body: goal, axes: xy, role: setting}
    half_width: {values: half_width}
    friction: {values: friction, unit: "1"}

  action:
    name: planar-delta-3cm
    control: delta
    usual_range: 0.6667
    axes:
      x: {expert: command.x}
      y: {expert: command.y}
    actuators: {pusher_x: 0.3 * x, pusher_y: 0.3 * y}
  kinematics: {field: effector, axes: [x, y], gain: 0.03, max_speed: 0.045, max_acceleration: 0.09}

  # Nothing is paid for nearing the block, or a model could rank branches by the arm alone.
  reward: -away
  success: {name: block-within-4cm, condition: away < 0.04}
  contacts:
    - {object: block, effector: effector, gap: gap, margin: 0.003}
  phases: {contact: gap <= 0.003, free: 1}

  variants:
    values: {half_width: [0.03, 0.034, 0.038, 0.042], friction: [0.3, 0.45, 0.6, 0.75]}
    ood_object: {half_width: [0.05, 0.056], friction: [0.1, 0.15]}
    geoms:
      table: {friction: friction}
      block: {size: [half_width, half_width]}
      corner0: {pos: [-inset, -inset]}
      corner1: {pos: [-inset, inset]}
      corner2: {pos: [inset, -inset]}
      corner3: {pos: [inset, inset]}

  start:
    uniform:
      centre_x: [-0.05, 0.05]
      centre_y: [-0.05, 0.05]
      journey: [0.12, 0.19]
      clearance: [0.02, 0.12]
    # `course` points from the block to the goal, and a `bearing` of 0 puts the pusher opposite.
    headings: {course: [-3.1416, 3.1416], bearing: [-0.9, 0.9], half_yaw: [-0.7854, 0.7854]}
    ood_layout: {bearing: [2.0, 4.28]}
    joints:
      block: [first.x, first.y, 0.02, half_yaw.x, 0, 0, half_yaw.y]
      pusher_x: first.x - standoff * (course.x * bearing.x - course.y * bearing.y)
      pusher_y: first.y - standoff * (course.y * bearing.x + course.x * bearing.y)
    mocap:
      goal: [first.x + journey * course.x, first.y + journey * course.y]
    steps: [0, 1]
    wander: 0.2

  terms:
    inset: half_width - 0.002
    first: "[centre_x, centre_y] - 0.05 * course"
    corner: 1.42 * half_width + 0.015
    standoff: corner + clearance

    # The table's axes as the block sees them: the rows of its rotation matrix.
    x_axis:
      - 1 - 2*(block_quat[2]*block_quat[2] + block_quat[3]*block_quat[3])
      - 2*(block_quat[1]*block_quat[2] - block_quat[0]*block_quat[3])
      - 2*(block_quat[1]*block_quat[3] + block_quat[0]*block_quat[2])
    y_axis:
      - 2*(block_quat[1]*block_quat[2] + block_quat[0]*block_quat[3])
      - 1 - 2*(block_quat[1]*block_quat[1] + block_quat[3]*block_quat[3])
      - 2*(block_quat[2]*block_quat[3] - block_quat[0]*block_quat[1])
    z_axis:
      - 2*(block_quat[1]*block_quat[3] - block_quat[0]*block_quat[2])
      - 2*(block_quat[2]*block_quat[3] + block_quat[0]*block_quat[1])
      - 1 - 2*(block_quat[1]*block_quat[1] + block_quat[2]*block_quat[2])
    gap: >
      norm(max(abs(x_axis * (effector.x - block.x) + y_axis * (effector.y - block.y)
      + z_axis * (0.02 - block_height)) - [half_width, half_width, 0.02], 0)) - 0.015

    away: distance(block, goal)
    forward: (goal - block) / (away + 0.001)

    # The expert circles the block until it is behind it, then pushes through its centre. When
    # the block veers off, it backs away and lines up again.
    reach: distance(effector, block)
    outward: (effector - block) / reach
    behind: -outward.x * forward.x - outward.y * forward.y
    aside: outward.y * forward.x - outward.x * forward.y
    left: [-forward.y, forward.x]
    around: [-outward.y, outward.x]
    pushing: forward * min(0.02, away + gap) - left * aside * reach
    circling: around * where(aside < 0, -0.02, 0.02) + outward * (corner + 0.005 - reach)
    lining_up: outward * 0.01 + around * aside * reach * 1.3
    close_in: where(abs(aside) < 0.3 or gap > 0.002, pushing, lining_up)
    move: where(away < 0.015, 0, where(behind > 0.75, close_in, circling))
    command: move / max(0.03, norm(move) * 1.5)
