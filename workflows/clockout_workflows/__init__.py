"""Example workflows, and the apps that `starter demo` runs."""
