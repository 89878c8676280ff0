"""Study tasks, the adversary, the exponent fit and tuning, shared by the workflow and the API."""
