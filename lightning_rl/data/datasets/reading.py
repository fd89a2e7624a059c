from lightning_rl.data.datasets.minari_reader import StoredDataset

__all__ = ["StoredDataset"]
