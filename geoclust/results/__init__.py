"""A result's data, its stored schema, and the migrations from older formats."""
