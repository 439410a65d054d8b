"""How the ranks of one attempt meet, talk and watch one another."""
