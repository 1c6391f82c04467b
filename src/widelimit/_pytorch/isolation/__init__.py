"""Running the user's code so that their files and their process are the same afterwards."""
