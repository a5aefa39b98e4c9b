"""Soft clustering: methods that give each unit a membership in every region."""
