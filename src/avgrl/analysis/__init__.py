"""Exact constants of a known MDP. The entry point is `constants.Analysis`."""
