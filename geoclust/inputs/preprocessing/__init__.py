"""From columns to features: missing values, encoding, smoothing and constraints."""
