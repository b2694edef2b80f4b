"""Agents and skills, defined once for every host."""
