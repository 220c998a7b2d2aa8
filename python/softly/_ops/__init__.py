"""Each family's ops: their arguments and the shapes of their results, for the binding and the frameworks."""
