"""What a recording learns of the user's code while its files are at hand."""
