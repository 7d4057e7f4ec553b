"""The noisy-neighbour mode: one user, row or endpoint misbehaves while other users are measured."""
