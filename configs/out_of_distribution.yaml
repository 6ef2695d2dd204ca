# Every split but train, with noisy dynamics. Paths are relative to this file.
benchmark: benchmarks/noisy_blockpush.yaml
model: [oracle, models/very_noisy.yaml, copy-last]
split: all
