"""The ways to integrate the latents out. `base` has their protocol, and `mixed.choice` lists them."""
