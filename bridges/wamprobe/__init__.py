"""The exported suites and the adapters of WAMProbe 0.1.0."""
