schema_version: 1
fields:
  cup: {unit: cm}
  turn: {columns: [cup_yaw], unit: deg}
criteria:
  - name: placed
    all:
      - {distance: [cup, [0, 0]], within: 2 cm}
      - {yaw: [turn, 0 deg], within: 15 deg}
