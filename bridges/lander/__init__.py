"""The published world model and actor of nsmoly/LunarLander_RSSM.

See docs/reference/lander-rssm.md.
"""
