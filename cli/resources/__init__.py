"""What flags name, opened: a dataset, a memory, language models, a cluster, workers."""
