"""What every layer uses: checks on input, errors and batching."""
