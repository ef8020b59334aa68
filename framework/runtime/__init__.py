"""The engine that holds a model's weights and caches, and the devices that it runs on."""
