"""Claims deliveries, dispatches them to providers and saves the results, for any channel and provider."""
