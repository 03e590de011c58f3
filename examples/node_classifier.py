"""Train a two-layer GraphSAGE network, in NumPy, to tell the types of Facebook pages.

The data is the "Facebook Large Page-Page Network" of Rozemberczki, Allen and Sarkar, from
github.com/benedekrozemberczki/MUSAE. A page's features are the letter groups in its name.

    python examples/node_classifier.py facebook_edges.csv facebook_target.csv
"""

import argparse

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split

from shmtune import share
from shmtune.graph import NeighborLoader

HIDDEN, LEARNING_RATE = 32, 0.1


def read(edges_path, target_path):
    pages, edges = pd.read_csv(target_path), pd.read_csv(edges_path).to_numpy()
    links = sparse.coo_array((np.ones(len(edges), bool), edges.T), shape=(len(pages), len(pages)))
    letters = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(3, 3), max_features=5000, dtype=np.float32
    )
    features = sparse.csr_array(letters.fit_transform(pages["page_name"]))
    graph = share(sparse.csr_array(links + links.T))  # one copy for all the loaders
    return graph, features, pd.factorize(pages["page_type"])[0]


def averaging(block):
    """The block with rows that sum to 1, so that a product with it is a mean over neighbours."""
    degrees = np.maximum(np.diff(block.indptr), 1).astype(np.float32)
    return sparse.diags_array(1 / degrees) @ block


class Layer:
    """Maps a node's own state and the mean of its neighbours'. It learns by Adagrad."""

    def __init__(self, n_in, n_out, rng):
        self.weights = rng.normal(0, 0.1, (2, n_in, n_out)).astype(np.float32)
        self.squares = np.full_like(self.weights, 1e-6)

    def forward(self, block, states):
        self.mean, self.states = averaging(block), states
        own, neighbours = self.weights
        # A block's rows are the first of its columns.
        return states[: block.shape[0]] @ own + self.mean @ (states @ neighbours)

    def spread(self, errors):
        """The errors of the outputs, as errors of the inputs."""
        own, neighbours = self.weights
        spread = self.mean.T @ (errors @ neighbours.T)
        spread[: len(errors)] += errors @ own.T
        return spread

    def learn(self, errors):
        own, neighbours = (
            self.states[: len(errors)].T @ errors,
            self.states.T @ (self.mean.T @ errors),
        )
        gradient = np.stack([own, neighbours])
        self.squares += gradient**2
        self.weights -= LEARNING_RATE * gradient / np.sqrt(self.squares)


class Network:
    def __init__(self, features, n_classes):
        rng = np.random.default_rng(0)
        self.features = features
        self.first, self.second = (
            Layer(features.shape[1], HIDDEN, rng),
            Layer(HIDDEN, n_classes, rng),
        )

    def scores(self, batch):
        inputs = self.features[batch.input_nodes]
        self.hidden = np.maximum(self.first.forward(batch.blocks[0], inputs), 0)
        return self.second.forward(batch.blocks[1], self.hidden)

    def learn(self, batch, labels):
        errors = softmax(self.scores(batch), axis=1)
        errors[np.arange(len(labels)), labels] -= 1
        self.first.learn(self.second.spread(errors) * (self.hidden > 0))
        self.second.learn(errors)


def accuracy(graph, features, labels, fanouts, epochs):
    """Train on 80% of the pages with sampled neighbours, and test on the rest."""
    train, test = train_test_split(np.arange(len(labels)), test_size=0.2, random_state=0)
    network = Network(features, labels.max() + 1)
    loader = NeighborLoader(
        graph, train, fanouts=fanouts, batch_size=256, shuffle=True, random_state=0
    )
    for _ in range(epochs):
        for batch in loader:
            network.learn(batch, labels[batch.output_nodes])
    everyone = [-1 if fanout else 0 for fanout in fanouts]
    batches = NeighborLoader(graph, test, fanouts=everyone, batch_size=2048)
    predicted = np.concatenate([network.scores(batch).argmax(axis=1) for batch in batches])
    return np.mean(predicted == labels[test])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("edges", help="CSV file with the columns id_1 and id_2")
    parser.add_argument("target", help="CSV file with page_name and page_type, in order of id")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    data = read(arguments.edges, arguments.target)
    for name, fanouts in [("a page's own name", [0, 0]), ("two hops of neighbours", [10, 10])]:
        print(f"{name}: accuracy {accuracy(*data, fanouts, arguments.epochs):.3f}")
