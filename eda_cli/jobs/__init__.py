"""From the files that a user names to the files that are written: planning, running, reporting and scoring."""
