"""One reader for each way of writing a corpus down. Each feeds a `Collector`."""
