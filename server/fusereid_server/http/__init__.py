"""The HTTP contract: what a request must pass, the routes, and the web page."""
