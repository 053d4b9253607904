"""Pictures and pages that let a person check results at a glance."""
