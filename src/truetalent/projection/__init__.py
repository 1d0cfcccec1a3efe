"""Talent through time: build a projection's model, fit it stage by stage, and filter each entity's rows forward."""
