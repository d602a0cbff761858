"""Where tasks come from. Importing these modules does not import torch."""
