# For a run on mjx-grasp:  wamprobe-jax rescore RUN --criteria configs/criteria/mjx_grasp.yaml
schema_version: 1
criteria:
  - {name: over-the-goal, distance: [block.xy, goal], within: 3 cm}
  - name: placed-square
    all:
      - own: true
      - {tilt: block_quat, within: 5 deg}
      - {yaw: [block_quat, 0 deg], within: 10 deg}
  - name: lifted
    when: held
    steps: 3
    all:
      - grasp: block
      - {value: block.z - half_width, above: 2 cm}
