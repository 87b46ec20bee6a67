"""Our own forward passes over diffusers' layers, in steps large enough for a device to fuse. For inference only."""
