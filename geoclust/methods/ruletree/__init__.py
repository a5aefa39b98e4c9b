"""The regional rule tree: a decision tree optimized for low inertia and a small edge cut."""
