# For a run on blockpush:  wamprobe-jax rescore RUN --criteria configs/criteria/blockpush.yaml
schema_version: 1
criteria:
  - {name: within-2cm, distance: [block, goal], within: 2 cm}
  - {name: within-10cm, distance: [block, goal], within: 10 cm}
  - {name: ever-within-5cm, own: true, when: any}
  - {name: held-5-steps, own: true, when: held, steps: 5}
  - name: boxed-and-let-go
    all:
      - {box: [block, goal], within: {x: 3 cm, y: 5 cm}}
      - not: {contact: block}
