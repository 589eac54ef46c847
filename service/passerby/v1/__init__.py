"""The gRPC messages and stubs. `make proto` generates them from proto/passerby/v1/detector.proto."""
