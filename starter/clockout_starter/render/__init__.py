"""Turning models into tables, timelines and JSON documents."""
