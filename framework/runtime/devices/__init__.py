"""GPUs and other machines, through ggml's backends."""
