"""What each channel sends, and to which targets. No network access."""
