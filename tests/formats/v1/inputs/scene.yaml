schema_version: 1
source: mjcf
name: reach
options:
  scene_path: scene.xml
  fields:
    tip: {site: tip, axes: xy, role: effector}
    angles: {joints: [shoulder, elbow], scale: 0.1}
    target: {body: target, axes: xy, role: setting}
  action:
    control: delta
    axes: {turn: {}, bend: {}}
    actuators:
      shoulder: angles[0] + 0.1 * turn
      elbow: angles[1] + 0.1 * bend
  reward: -distance(tip, target)
  success:
    name: within-5cm
    condition: distance(tip, target) < 0.05
    when: any
  start:
    uniform: {first: [-0.8, 0.2], second: [0.6, 1.6], far: [0.2, 0.35], aside: [-0.15, 0.15]}
    joints: {shoulder: first, elbow: second}
    mocap: {target: [far, aside]}
  cameras: {top: [128, 128]}
