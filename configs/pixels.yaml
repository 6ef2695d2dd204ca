# Frames that look right and ignore the action, beside frames that look worse and follow it.
benchmark: blockpush
model: [pixel-oracle, pixel-noisy, pixel-action-agnostic, pixel-copy-last]
contexts: 32
