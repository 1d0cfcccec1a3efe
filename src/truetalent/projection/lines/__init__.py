"""Whole stat lines: each statistic is projected alone, and a second stage then lets every one inform the others."""
