"""A project that the tests copy. They change it through `TEST_TASKS`, which is Python for the `TASKS` setting."""

import os

import django

from clockout import Retry

SECRET_KEY = "test"
USE_TZ = True
TIME_ZONE = "Asia/Tokyo"
INSTALLED_APPS = ["depot", *(["django_tasks"] if django.VERSION < (6,) else [])]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "depot.db", "CONN_MAX_AGE": 600}}

OURS = "clockout.django.Backend"
PLACE = {"url": os.environ["TEST_URL"], "prefix": "depot"}
IMMEDIATE = f"{'django_tasks' if django.VERSION < (6,) else 'django.tasks'}.backends.immediate.ImmediateBackend"
TASKS = {
    "default": {
        "BACKEND": OURS,
        "QUEUES": ["mail", "default", "spare"],
        "OPTIONS": {**PLACE, "timeout": 30, "headers": "depot.api.headers", "keep_result": 5000},
    },
    "patient": {"BACKEND": OURS, "OPTIONS": {**PLACE, "retry": Retry(3, delay=0, never=[KeyError])}},
    "hasty": {"BACKEND": OURS, "OPTIONS": {**PLACE, "start_to_close": 1}},
    "inline": {"BACKEND": IMMEDIATE},
}
TASKS |= eval(os.environ.get("TEST_TASKS", "{}"))
