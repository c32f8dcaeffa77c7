"""All that `serve` answers over HTTP. It needs the `serve` extra."""
