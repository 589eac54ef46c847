"""TensorRT: the plugins, the engine builder, its cache, and engines at work."""
