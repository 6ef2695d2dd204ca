name: Proposal
description: A new metric, world, adapter or feature.
body:
  - type: textarea
    attributes:
      label: What do you want to find out, that you cannot today?
    validations:
      required: true
  - type: textarea
    attributes:
      label: What would you add?
      description: For a metric, name a broken model that only it catches. For an adapter or a world, give the source and its licence.
