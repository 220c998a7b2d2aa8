"""softly's benchmark: its speed beside a copy and beside other libraries, as ratios taken in one run."""
