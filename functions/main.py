"""The entry module from which Google's buildpack loads the functions."""

from bellwire_functions.cloud_run import api, deliver, relay, tick

__all__ = ["api", "deliver", "relay", "tick"]
