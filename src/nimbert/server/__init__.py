"""The HTTP server: routes that parse, queue and answer."""
