"""From a request to a verdict on its tokens: let it through, lower its output limit, or refuse it."""
