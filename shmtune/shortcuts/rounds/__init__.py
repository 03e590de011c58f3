"""An ensemble's first trees are a smaller ensemble: fits are shortened, or continued."""
