"""Built-in models, and the wrappers and loaders for users' own."""
