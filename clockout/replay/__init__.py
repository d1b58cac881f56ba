"""Deterministic replay of workflows. Private: workflow code uses `clockout.workflow`."""
