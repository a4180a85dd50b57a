"""A help desk with three bugs, and a scripted model that makes the other mistakes. It needs no key and no network."""
