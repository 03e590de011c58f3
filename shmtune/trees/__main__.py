"""`python -m shmtune.trees` compiles the kernels ahead of the first search."""

from shmtune.trees.grower import load_kernels

if __name__ == "__main__":
    load_kernels(every=True)
