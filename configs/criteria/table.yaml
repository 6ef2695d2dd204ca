# For a table with the columns cup_x, cup_y, goal_x, goal_y, cup_yaw and cup_contact.
schema_version: 1
fields:
  cup: {unit: m}
  goal: {unit: m}
  cup_yaw: {unit: deg}
criteria:
  - name: within-1cm
    all:
      - {distance: [cup, goal], within: 1 cm}
      - &aligned {yaw: [cup_yaw, 0 deg], within: 15 deg}
  - name: within-3cm
    all:
      - {distance: [cup, goal], within: 3 cm}
      - *aligned
  - name: within-3cm-or-touching
    any:
      - {distance: [cup, goal], within: 3 cm}
      - contact: cup
