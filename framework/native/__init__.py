"""The C++ runtime and its kernels, and what loads them into the process."""
