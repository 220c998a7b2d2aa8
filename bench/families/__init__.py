"""The families of operations that the benchmark times."""
