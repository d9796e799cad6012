"""Saving a step at a trigger, and running it again. docs/replay.md describes both."""
