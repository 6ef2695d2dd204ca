"""The planners, which closed-loop runs and decision suites share."""
