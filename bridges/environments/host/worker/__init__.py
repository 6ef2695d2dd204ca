"""What runs in a worker. It needs only NumPy and Gymnasium, and `server.py` starts it."""
