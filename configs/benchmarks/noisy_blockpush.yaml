source: blockpush
name: noisy-blockpush
options: {noise: 0.1}
contexts: 500
