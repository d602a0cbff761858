"""Sensor recordings: tables of numbers over time, cut into windows."""
