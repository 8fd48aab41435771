"""The data model: schemas, nesting, keys and the call tree."""
