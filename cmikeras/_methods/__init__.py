"""How a method of `_core.methods` is trained, alone or in a contest with the others."""
