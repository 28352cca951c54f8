"""What only a worker runs: its agents, its tables, and its hold on partitions."""
