"""One job: from settings to a whole run folder."""
