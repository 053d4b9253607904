"""How a CT scanner turns metal into streaks."""
