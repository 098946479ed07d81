"""Whole models, held to outside oracles."""
