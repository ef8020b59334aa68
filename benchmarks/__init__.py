"""Speed and memory beside llama.cpp, as ratios within one run: `python -m benchmarks --help`."""
