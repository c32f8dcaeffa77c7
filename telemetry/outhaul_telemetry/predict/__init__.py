"""What the next run will need, learnt from past ones. Only fitting needs the `predict` extra."""
