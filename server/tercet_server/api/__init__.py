"""gRPC: handlers convert and delegate."""
