"""Django's tasks as activities: what `clockout.django.Backend` and the worker share."""
