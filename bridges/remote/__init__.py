"""A model in another process, over HTTP. Both ends need only NumPy and msgpack."""

DEFAULT_HOST, DEFAULT_PORT, DEFAULT_MEGABYTES = "127.0.0.1", 8642, 1000
