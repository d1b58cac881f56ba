"""The web console: `pages/` and a JSON `api/`, over the service.

`application.py` puts them together. Every request passes `guard.py`, every read is shared through `readings.py`, and
every change goes through `changes.py`.
"""
