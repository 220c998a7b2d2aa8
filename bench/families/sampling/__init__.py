"""The benchmark of drawing tokens from logits."""
