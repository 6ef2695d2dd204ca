"""Decision suites: contexts along good episodes, with the value of each candidate worked out."""
