"""The `wamprobe-jax` command. Each command parses, calls and prints."""
