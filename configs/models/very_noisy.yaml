source: noisy-linear
name: very-noisy
options: {noise: 5e-2}
