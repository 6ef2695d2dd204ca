name: Bug or wrong number
description: A crash, an unclear error, or a result that looks wrong. For a vulnerability, see SECURITY.md.
body:
  - type: textarea
    attributes:
      label: The smallest command or script that shows it
      description: Use a built-in benchmark and model if you can. Leave out tokens and private paths.
      render: shell
    validations:
      required: true
  - type: textarea
    attributes:
      label: What happened, and what you expected
      description: For an error, add --traceback. For a number, say where the expected value comes from.
    validations:
      required: true
  - type: textarea
    attributes:
      label: Versions and devices
      description: The first lines of `wamprobe-jax doctor`, and your operating system.
      render: text
    validations:
      required: true
