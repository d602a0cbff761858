"""Reads what annotation tools export, as texts with entities at character offsets."""
