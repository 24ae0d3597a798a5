"""The pydantic models of the commands' reports."""
