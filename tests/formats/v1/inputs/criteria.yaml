schema_version: 1
criteria:
  - {name: near, distance: [block, goal], within: 40 cm}
  - {name: held, own: true, when: held, steps: 2}
  - name: mixed
    any:
      - {box: [block, goal], within: {x: 3 cm, y: [-5 cm, 0.1 m]}}
      - not: {contact: block}
      - condition: abs(block.x - goal[0]) < 0.5 and norm(block) > 0
