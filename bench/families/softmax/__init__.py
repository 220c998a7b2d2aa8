"""The benchmark of softmax, log_softmax and logsumexp, with their options and gradients."""
