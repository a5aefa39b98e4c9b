"""The calls that users make: the only code that knows every stage."""
