"""The Snakemake workflow's plan and steps, and the verification of its committed results."""
