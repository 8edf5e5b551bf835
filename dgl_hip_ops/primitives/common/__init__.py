"""Types, checks and launch arithmetic that several operators use."""
