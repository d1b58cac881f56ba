"""The built-in workflows, and the examples that the docs describe."""
