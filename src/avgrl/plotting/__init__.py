"""Plotting: `panels` describes a figure as serializable data, and `figures` renders it."""
