"""From a rank's Arrow columns to the numbers that a model learns from, alike on all ranks."""
