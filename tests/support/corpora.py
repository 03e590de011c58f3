"""Seeded documents whose words are skewed, repeated, accented and sometimes missing."""

import numpy as np

_STEMS = ["the", "and", "a", "of", "Café", "cafe", "naïve", "X", "it's", "日本語", "re-do", "42"]


def documents(n_rows=150, seed=0, n_words=60, length=9):
    """Return texts and three kinds of label, which the words tell something about."""
    random = np.random.default_rng(seed)
    words = np.array([*_STEMS, *(f"w{number}" for number in range(n_words))])
    kinds, texts = np.arange(n_rows) % 3, []
    for kind in kinds:
        chosen = (random.zipf(1.3, random.integers(2 * length)) - 1) % len(words)
        chosen[chosen > 5] = (chosen[chosen > 5] + 7 * kind) % len(words)
        texts.append(str(random.choice([" ", "  ", ", ", "\n"])).join(words[chosen]))
    return texts, np.array(["news", "art", "sport"], object)[kinds]
