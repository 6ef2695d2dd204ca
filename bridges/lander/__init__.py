"""The published world model and actor of nsmoly/LunarLander_RSSM. See docs/cards/lander-rssm.md."""
