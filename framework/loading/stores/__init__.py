"""The models that are already on this machine, in the hub's cache and in other programs' stores."""
