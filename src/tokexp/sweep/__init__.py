"""Running many jobs so that none can harm another, and comparing their results."""
