"""Operator tools: status, metrics, explain, replay and retention."""
