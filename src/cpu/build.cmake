# Adds the CPU back end to softly_internal.
