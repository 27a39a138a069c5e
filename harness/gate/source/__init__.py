"""Analysis of the candidate's source: its files, its string literals and its line coverage."""
