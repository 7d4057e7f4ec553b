"""The models of bellwire.toml, and the settings from environment variables."""
