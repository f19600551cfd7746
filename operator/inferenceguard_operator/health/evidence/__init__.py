"""One file for each source of evidence. A new one subclasses `base.Evidence`, and joins the list in `Pool`."""
