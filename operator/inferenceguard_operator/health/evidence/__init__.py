"""One file for each source of evidence. A new one subclasses `base.Source`, and joins the list in `Pool`."""
