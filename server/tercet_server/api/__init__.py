"""The API that every transport calls: one dispatcher, and handlers that convert requests and delegate."""
