"""Registration of any organ by its grey values, without training."""
