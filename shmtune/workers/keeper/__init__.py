"""One process for each card holds X and its folds there, and lends them to the card's slots."""
