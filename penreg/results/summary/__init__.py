"""Summaries: their facts, their notes and their layout."""
