"""The core under every transport: admission, batching, settings and metrics."""
