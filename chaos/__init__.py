"""Fault injection: a seeded workload against the real processes, and a checker of the delivery invariants."""
