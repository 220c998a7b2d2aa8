"""The benchmark of the losses from hidden states, alone and in a model."""
