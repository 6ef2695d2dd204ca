# Latency and quality against sampling steps. The entries share one copy of the weights.
benchmark: {source: libero, contexts: 40, branches: 2, horizon: 32}
metrics: [default, efficiency]
model:
  - {source: ../models/fastwam.yaml, name: fastwam-1, sampling: {steps: 1}}
  - {source: ../models/fastwam.yaml, name: fastwam-2, sampling: {steps: 2}}
  - {source: ../models/fastwam.yaml, name: fastwam-5, sampling: {steps: 5}}
  - {source: ../models/fastwam.yaml, name: fastwam-10, sampling: {steps: 10}}
