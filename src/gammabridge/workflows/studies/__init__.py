"""Scenarios over seeds and conditions: their config, data, jobs and report."""
