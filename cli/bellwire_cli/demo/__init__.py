"""`bellwire demo`: a walkthrough of the trips example that verifies each result it prints."""
