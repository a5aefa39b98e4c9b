"""The declarations of all methods and options, and the typed settings built from them."""
