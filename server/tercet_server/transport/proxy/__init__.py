"""The proxy: a provider's API on the outside, and a client of Tercet's API on the inside."""
