"""Finding out what a store holds: named objects, and all under a prefix."""
