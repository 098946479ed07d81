"""The outside implementations that make the vectors. No test in CI imports them."""
