"""For the commands that spend the user's own key: where their calls go, how they are made, and asking first."""
