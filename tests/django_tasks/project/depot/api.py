from importlib import import_module

import django

PACKAGE = "django_tasks" if django.VERSION < (6,) else "django.tasks"

tasks, signals, exceptions = (import_module(PACKAGE + name) for name in ("", ".signals", ".exceptions"))


def headers():
    return {"tenant": "north"}
