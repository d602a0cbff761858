"""A standing job's tasks: what the plant puts in a folder. The edge only ever reads that folder."""
