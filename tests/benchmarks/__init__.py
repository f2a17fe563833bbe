"""A package, so that tests find the baselines here, and no installed package of this name."""
