"""Follow each entity's talent through time, at given parameters."""
