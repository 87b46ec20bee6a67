"""The durable queue: a store, a worker process, and the service that joins them."""
