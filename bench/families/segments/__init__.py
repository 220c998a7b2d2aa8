"""The benchmark of softmax over ragged segments."""
