"""The task archive: goals, criteria, constraints, plans and findings, stored as a chain of events."""
