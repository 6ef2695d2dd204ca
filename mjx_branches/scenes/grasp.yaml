# The benchmark `mjx-grasp`. A copy of this file and grasp.xml runs with --benchmark FILE.
schema_version: 1
source: mjcf
name: mjx-grasp
options:
  scene_path: grasp.xml
  task: mjx-grasp
  instruction: Pick up the block and put it down on the green disc.
  control_rate: 10
  cameras: {front: [128, 128], corner: [128, 128]}

  fields:
    effector: {body: hand, role: effector, low: [-2, -2, 0.01], high: [2, 2, 2]}
    # The commanded closure, from 0 to 1. Holding the measured one would let go of the block.
    gripper: {activations: left, role: gripper, unit: closure, scale: 0.04, low: 0, high: 1}
    fingers: {joints: [left, right], role: gripper}
    block: {body: block, role: object}
    # A turn of 1 rad counts as 0.02 m, about as far as it moves the block's side.
    block_quat: {orientation: block, role: object, scale: 0.02}
    goal: {body: goal, axes: xy, role: setting}
    half_width: {values: half_width}
    mass: {values: mass, unit: kg}

  action:
    name: delta-45mm-gripper
    control: delta
    usual_range: 0.6667
    axes:
      x: {expert: command.x}
      y: {expert: command.y}
      z: {expert: command.z}
      close: {range: [0, 1], gripper: true, no_op: gripper, expert: around and not placed}
    actuators: {hand_x: 0.45 * x, hand_y: 0.45 * y, hand_z: 0.45 * z, left: close, right: close}
  kinematics: {field: effector, axes: [x, y, z], gain: 0.045, max_speed: 0.08, max_acceleration: 0.16}

  # Far from the goal it pays to carry the block high. Near it, to put it down and let go.
  reward: -away - 0.5 * abs(height - min(away, 0.08)) - 0.02 * gripper * near
  success:
    name: released-within-3cm
    condition: away < 0.03 and abs(height) < 0.005 and gripper < 0.3
  contacts:
    - object: block
      effector: effector
      gap: min(left_gap, right_gap)
      margin: 0.003
      grip: gripper > 0.5 and max(left_gap, right_gap) <= 0.003
  phases:
    place: away < 0.05
    carry: held and height > 0.04
    lift: held
    grasp: around
    reach: 1

  variants:
    values: {half_width: [0.016, 0.018, 0.02, 0.022], mass: [0.03, 0.05, 0.07, 0.09]}
    ood_object: {half_width: [0.026, 0.028], mass: [0.18, 0.25]}
    geoms:
      block: {size: [half_width, half_width, half_width], mass: mass}
      corner0: {pos: [-inset, -inset, -inset]}
      corner1: {pos: [-inset, -inset, inset]}
      corner2: {pos: [-inset, inset, -inset]}
      corner3: {pos: [-inset, inset, inset]}
      corner4: {pos: [inset, -inset, -inset]}
      corner5: {pos: [inset, -inset, inset]}
      corner6: {pos: [inset, inset, -inset]}
      corner7: {pos: [inset, inset, inset]}

  start:
    uniform:
      centre_x: [-0.04, 0.04]
      centre_y: [-0.04, 0.04]
      journey: [0.14, 0.2]
      standoff: [0.04, 0.13]
      altitude: [0.1, 0.16]
    headings: {course: [-3.1416, 3.1416], bearing: [-3.1416, 3.1416], half_yaw: [-0.15, 0.15]}
    ood_layout: {journey: [0.24, 0.3], standoff: [0.14, 0.18]}
    joints:
      block: [first.x, first.y, half_width, half_yaw.x, 0, 0, half_yaw.y]
      hand_x: first.x + standoff * bearing.x
      hand_y: first.y + standoff * bearing.y
      hand_z: altitude
    mocap:
      goal: [first.x + journey * course.x, first.y + journey * course.y]
    steps: [0, 8]
    wander: 0.1

  terms:
    inset: half_width - 0.002
    first: "[centre_x, centre_y] - 0.5 * journey * course"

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
    left_gap: >
      norm(max(abs(x_axis * (effector.x - 0.05 + fingers[0] - block.x)
      + y_axis * (effector.y - block.y) + z_axis * (effector.z - block.z)) - half_width, 0)) - 0.008
    right_gap: >
      norm(max(abs(x_axis * (effector.x + 0.05 - fingers[1] - block.x)
      + y_axis * (effector.y - block.y) + z_axis * (effector.z - block.z)) - half_width, 0)) - 0.008

    away: distance(block.xy, goal)
    height: block.z - half_width
    reach: distance(effector, block)
    near: max(1 - away / 0.05, 0)

    # The expert comes down on the block, closes, lifts, carries, lowers, opens and rises.
    around: reach < where(gripper > 0.5, 0.02, 0.01)
    held: around and gripper > 0.7
    placed: away < 0.015 and height < 0.004
    hover: min(0.06, 4 * max(distance(effector.xy, block.xy) - 0.008, 0))
    reaching: block + [0, 0, hover] - effector
    cruise: min(0.08, 2 * max(away - 0.01, 0))
    carrying: "[(goal - block.xy) * (height > 0.25 * cruise), cruise - height]"
    leaving: [0, 0, (gripper < 0.3) * (0.12 - effector.z)]
    move: where(placed, leaving, where(held, carrying, reaching))
    command: min(max(move / 0.045, -0.6667), 0.6667)
