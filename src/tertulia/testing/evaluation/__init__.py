"""Measuring how many of a set of cases a team solves."""
