"""Every change to DGL's own Python, by subject. Importing a module here declares its patches."""
