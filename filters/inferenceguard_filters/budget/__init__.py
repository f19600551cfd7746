"""From a request to a verdict: does it fit, must its output limit be lowered, or is it refused?"""
