"""Local emulators of the cloud services that Bellwire uses."""
