"""The FastAPI app: routes, access and the page."""
