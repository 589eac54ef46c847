"""The gRPC client, and the cameras that feed it."""
