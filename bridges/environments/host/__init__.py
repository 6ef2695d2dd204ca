"""Gymnasium environments on worker processes. dm_control enters as one of them."""
